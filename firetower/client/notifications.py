"""The client's methods for channels and maintenance windows."""

from collections.abc import Sequence
from datetime import timedelta

from firetower.client.parameters import Instant, period
from firetower.contract.alerts.channels import Channel, ChannelTest
from firetower.contract.alerts.maintenance import MaintenanceWindow, NewWindow
from firetower_client.connection import Connection, path_segment

# Longer than the service waits for a worker and the channel's server.
_TEST_SECONDS = 60.0


class NotificationMethods:
    _connection: Connection

    def channels(self) -> list[Channel]:
        """The operator's channels, whose names `notify` takes, with their health."""
        reply = self._connection.request("GET", "/channels")
        return [Channel.model_validate(channel) for channel in reply["channels"]]

    def test_channel(self, name: str) -> ChannelTest:
        """Have a worker send a test message. `delivered` says whether it arrived."""
        path = f"/channels/{path_segment(name)}/test"
        timeout = max(self._connection.timeout, _TEST_SECONDS)
        reply = self._connection.request("POST", path, repeatable=False, timeout=timeout)
        return ChannelTest.model_validate(reply)

    def start_maintenance(
        self,
        model: str | None,
        *,
        duration: str | timedelta | None = None,
        start: Instant | None = None,
        end: Instant | None = None,
        version: str | int | None = None,
        kinds: str | Sequence[str] = (),
        subject: str | None = None,
        author: str | None = None,
        note: str = "",
    ) -> MaintenanceWindow:
        """Hold back messages about a model, or with None about all, for `duration` or until `end`.

        Detection goes on, and what is still open at the end is announced then. For one rule, give
        `kinds="rule"` and its name as `subject`.
        """
        scope = {"model": model, "version": version, "kinds": kinds, "subject": subject}
        rest = {"duration": duration, "author": author, "note": note, **period(start, end)}
        body = NewWindow.parse(scope | rest).model_dump(mode="json")
        reply = self._connection.request("POST", "/maintenance", repeatable=False, json=body)
        return MaintenanceWindow.model_validate(reply)

    def maintenance_windows(
        self, model: str | None = None, *, ended: bool = False
    ) -> list[MaintenanceWindow]:
        """Those that are active or scheduled, and with `ended` past ones too."""
        query = {"model": model, "ended": ended}
        reply = self._connection.request("GET", "/maintenance", query=query)
        return [MaintenanceWindow.model_validate(window) for window in reply["windows"]]

    def end_maintenance(self, id: int) -> MaintenanceWindow:
        """End a window now, or cancel one that has not begun."""
        reply = self._connection.request("POST", f"/maintenance/{path_segment(str(id))}/end")
        return MaintenanceWindow.model_validate(reply)
