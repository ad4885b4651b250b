"""Daily counts and the backlog."""

from datetime import date
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from groomwatch.service.statistics import Statistics, compute_statistics, format_statistics_csv
from groomwatch.web.dependencies import ReviewerCaller, ServiceDependency

router = APIRouter()


def _load_statistics(
    _: ReviewerCaller,
    service: ServiceDependency,
    first_day: Annotated[
        date | None, Query(alias="from", description="Default: 29 days before `to`.")
    ] = None,
    last_day: Annotated[date | None, Query(alias="to", description="Inclusive. Default: today.")] = None,
) -> Statistics:
    with service.store.connect() as connection:
        return compute_statistics(connection, first_day, last_day)


StatisticsDependency = Annotated[Statistics, Depends(_load_statistics)]


@router.get("/v1/stats")
def get_statistics(statistics: StatisticsDependency) -> Statistics:
    """Return the counts of each UTC day in the range, their totals, and the backlog now. They hold no ids."""
    return statistics


@router.get("/v1/stats.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
def export_statistics(statistics: StatisticsDependency) -> Response:
    """Return the daily counts as CSV, one row for each day."""
    return Response(format_statistics_csv(statistics), media_type="text/csv")
