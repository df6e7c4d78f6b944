"""The detectors' saved state, one for each version."""

from sqlalchemy import Connection, bindparam, select

from firetower.store.db.tables import detector_states

_READ = select(detector_states.c.state).filter_by(version_id=bindparam("version"))


def read_detector_state(connection: Connection, version_id: int) -> bytes | None:
    state: bytes | None = connection.scalar(_READ, {"version": version_id})
    return state
