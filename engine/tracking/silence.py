"""Tracks in order of when they were last heard, so that the silent ones are found without a search."""

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.struct import Ref
from kalmix.engine.history import NONE, cut_after
from kalmix.engine.tracking.book import NO_SLOT


@inline
def _unlink(book: Ref, slot: int) -> None:
    ledger, track = book.ledger, book.tracks[slot]
    if ledger.first_awake == slot:
        ledger.first_awake = track.newer
    if track.older == NO_SLOT:
        ledger.oldest = track.newer
    else:
        book.tracks[track.older].newer = track.newer
    if track.newer == NO_SLOT:
        ledger.newest = track.older
    else:
        book.tracks[track.newer].older = track.older


@inline
def hear(book: Ref, slot: int) -> None:
    """Move a track, or add a new one, to the recent end."""
    ledger, track = book.ledger, book.tracks[slot]
    if track.listed:
        _unlink(book, slot)
    else:
        track.listed, track.distrusted = 1, 0
        ledger.live += 1
    track.heard, track.older, track.newer = ledger.clock.elapsed, ledger.newest, NO_SLOT
    if ledger.newest == NO_SLOT:
        ledger.oldest = slot
    else:
        book.tracks[ledger.newest].newer = slot
    ledger.newest = slot
    if ledger.first_awake == NO_SLOT:
        ledger.first_awake = slot


@inline
def drop(book: Ref, slot: int) -> None:
    track = book.tracks[slot]
    _unlink(book, slot)
    cut_after(book, track.chain, NONE)
    track.listed = 0
    book.ledger.live -= 1
    book.dropped[book.dropped_count] = slot
    book.dropped_count += 1
