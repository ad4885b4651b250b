"""Lookups that the desk's routes share."""

from fastapi import HTTPException

from groomwatch.database.repositories.settings import DESK_NOTICE
from groomwatch.ranking.queue import ConversationEntry, get_demo_caveat
from groomwatch.service.service import Service


def get_entry_or_404(service: Service, conversation_id: str) -> ConversationEntry:
    if (entry := service.queue.get_entry(conversation_id)) is None:
        raise HTTPException(404, "That conversation is no longer kept.")
    return entry


def get_caveat(service: Service) -> str:
    """Return the notice for a demo model or a demo store, or ""."""
    detector = service.model.detector
    return get_demo_caveat(detector.info if detector else None) or service.store.get_setting(DESK_NOTICE)
