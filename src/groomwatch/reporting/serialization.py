"""Render the report as JSON and CSV, at full precision."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import asdict

from chatcore.escaping import escape_for_spreadsheet
from chatcore.evaluation.reports import PRIMARY_METRICS, PredictionError, ReportData, SystemResult


def render_json(report: ReportData) -> str:
    return json.dumps(report.to_dict(), indent=2) + "\n"


def render_csv(report: ReportData) -> str:
    """Return one row per system. The notice and signature are columns, so that copied rows keep them."""
    records = [{**_build_record(row), "notice": report.notice} for row in report.runs]
    columns = dict.fromkeys(column for record in records for column in record)
    return _format_csv(sorted(columns, key=_get_column_rank), records)


def render_errors_csv(report: ReportData) -> str:
    """Return one row per false positive and miss. It contains ids, but no chat text."""
    return _format_csv(PredictionError.__struct_fields__, map(asdict, report.errors))


def _format_csv(columns: Sequence[str], records: Iterable[Mapping[str, object]]) -> str:
    output = io.StringIO()
    writer = csv.DictWriter(output, columns, lineterminator="\n")
    writer.writeheader()
    for record in records:
        writer.writerow(
            {
                key: escape_for_spreadsheet(value) if isinstance(value, str) else value
                for key, value in record.items()
            }
        )
    return output.getvalue()


def _get_column_rank(column: str) -> int:
    order = ["name", "notice", *PRIMARY_METRICS, "oracle", "queue", "slice", "privacy", "seconds"]
    return next((rank for rank, prefix in enumerate(order) if column.startswith(prefix)), len(order))


def _build_record(row: SystemResult) -> dict[str, object]:
    record: dict[str, object] = {"name": row.name}
    for task in (*PRIMARY_METRICS, "oracle", "queue"):
        for metric, value in (getattr(row, task) or {}).items():
            column = f"{task}_{metric}"
            record[column] = value
            if bounds := row.intervals.get(task, {}).get(metric):
                record[f"{column}_low"], record[f"{column}_high"] = bounds
            if task in row.spread:
                record[f"{column}_seed_sd"] = row.spread[task][metric]
    if row.early:  # Empty if the runs or folds differ.
        for column, key in (("early_threshold", "window"), ("early_skepticism", "skepticism")):
            values = {getattr(thresholds, key) for thresholds in row.all_thresholds}
            record[column] = values.pop() if len(values) == 1 else None
    for name, scores in row.slices.items():
        record |= {
            f"slice_{escape_for_spreadsheet(name)}_{metric}": value for metric, value in scores.items()
        }
    for key in ("mechanism", "unit", "epsilon", "delta", "eta", "nominal_epsilon"):
        record[f"privacy_{key}"] = getattr(row.privacy, key, None)
    record |= {f"seconds_{key}": row.timings.get(key) for key in ("train", "authors", "early")}
    return record | {
        "seeds": row.seeds,
        "folds": row.folds,
        "adapted": " ".join(row.adapted),
        "signature": row.signature,
    }
