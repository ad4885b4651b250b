"""Trains the reranker, and trains, promotes and deletes candidate models."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Body, HTTPException, Request
from pydantic import BaseModel, Field

from groomwatch.active_learning.candidate_models import (
    CandidateFamily,
    delete_candidate,
    is_demo_only,
    train_candidate,
)
from groomwatch.active_learning.training_status import TrainingInProgressError, TrainingStatus
from groomwatch.database.repositories import models
from groomwatch.service.service import Service
from groomwatch.web.dependencies import (
    AdminCaller,
    ReviewerCaller,
    ServiceDependency,
)

router = APIRouter(tags=["learning"])


class RerankingResponse(BaseModel):
    learned: bool = Field(description="False until a conversation is confirmed.")


class CandidateModelSchema(BaseModel):
    name: str
    created: float
    created_by: str
    details: dict[str, Any]
    alert_rate: float | None
    measured_on: int | None = Field(description="The number of conversations behind `alert_rate`.")
    promoted_at: float | None
    promoted_by: str | None
    erased: int = Field(description="The number of users in its training data who were erased since.")
    live: bool
    demo_only: bool = Field(description="While it is live, the service rejects all input but the demo's.")


def _load_models_by_name(service: Service) -> dict[str, CandidateModelSchema]:
    with service.store.connect() as connection:
        rows = models.list_models(connection)
    return {
        row["name"]: CandidateModelSchema(**row, demo_only=is_demo_only(service, row["name"])) for row in rows
    }


@router.post("/v1/learn")
def train_reranker(request: Request, _: ReviewerCaller) -> RerankingResponse:
    """Train the reranker on the verdicts, and reply once the queue is reranked. It raises no warnings."""
    return RerankingResponse(learned=request.app.state.reranker.train_and_rerank())


@router.get("/v1/models")
def list_models(_: AdminCaller, service: ServiceDependency) -> list[CandidateModelSchema]:
    """List the models that were trained from verdicts, newest first."""
    return list(_load_models_by_name(service).values())


@router.post("/v1/models")
def train_model(
    request: Request,
    caller: AdminCaller,
    service: ServiceDependency,
    family: Annotated[CandidateFamily, Body(embed=True)] = "pan12",
) -> CandidateModelSchema:
    """Train a model from the verdicts, and measure its alert rate. It is not live until it is promoted."""
    train = partial(train_candidate, service, family, caller.name)
    try:
        name = request.app.state.training_monitor.run_training(family, caller.name, train)
    except TrainingInProgressError as error:
        raise HTTPException(409, str(error)) from None
    return _load_models_by_name(service)[name]


@router.get("/v1/models/training")
def get_training_status(request: Request, _: AdminCaller) -> TrainingStatus | None:
    """Return the status of the latest training run since startup, or null. A run outlasts its request."""
    return request.app.state.training_monitor.status


@router.put("/v1/models/live", status_code=204)
def promote_model(
    caller: AdminCaller,
    service: ServiceDependency,
    name: Annotated[str, Body()],
    alert_rate: Annotated[float, Body()],
    demo_only: Annotated[bool, Body(description="Must be true to promote a `demo_only` model.")] = False,
) -> None:
    """Make a model raise the live warnings. `alert_rate` must equal its measured one, as a confirmation."""
    if (model := _load_models_by_name(service).get(name)) is None:
        raise HTTPException(404, "There is no such model.")
    if alert_rate != model.alert_rate:
        raise HTTPException(409, "That is not this model's measured alert rate; see GET /v1/models.")
    if model.erased:
        raise HTTPException(409, "This model learned from someone who has been erased; train a new one.")
    if model.demo_only and not demo_only:
        raise HTTPException(
            409,
            "This model was trained on the demo, so the service would reject every other message. "
            "To promote it anyway, pass demo_only=true.",
        )
    service.promote_model(name, caller.name)


@router.delete("/v1/models/live", status_code=204)
def withdraw_model(caller: AdminCaller, service: ServiceDependency, name: str | None = None) -> None:
    """Revert to the `--model` of startup, or to none. If `name` is given, that model must be live."""
    with service.ranking_worker.lock:  # A promotion takes it too.
        with service.store.connect() as connection:
            live_name = models.get_promoted_name(connection)
        if name is not None and name != live_name:
            raise HTTPException(
                409, f"That model is no longer live. The live model is {live_name or 'none'}."
            )
        service.promote_model(None, caller.name)


@router.delete("/v1/models/{name}", status_code=204)
def delete_model(caller: AdminCaller, service: ServiceDependency, name: str) -> None:
    """Delete a model that is not live, and its directory."""
    delete_candidate(service, name, caller.name)
