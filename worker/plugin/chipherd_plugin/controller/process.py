"""The life of a controller: it configures its host's nodes, and replays the run's reports."""

import contextlib
import gc
import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from ..collection.needs import Needs
from ..compat import internals, options, xdist_api
from ..file_safety import temp_folders
from ..file_safety.earlier_output import EarlierOutputGuard
from ..late_imports import heap
from ..protocol.channel import Channel
from ..protocol.messages import Launch
from ..pytest_process import PytestProcess, add_markers
from ..running.exit_status import ExitStatusCheck
from .host_closing import GatheredFiles, ignore_verdicts_on_reports
from .nodes import Nodes
from .reports import Reports
from .variables import Variables

if TYPE_CHECKING:
    from ..tree_checks.checks import TreeChecks

#: pytest keeps every report, so the garbage collector would scan much and find little.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class ControllerProcess(PytestProcess):
    def __init__(self, launch: Launch, channel: Channel, tree_checks: "TreeChecks | None") -> None:
        super().__init__(launch, channel, tree_checks, warn=lambda _: None)
        self._is_main = launch.role == "main_controller"
        self._variables = Variables(channel)
        self._exit_status = ExitStatusCheck(channel, sees_whole_session=self._is_main)
        self._guard: EarlierOutputGuard | None = None
        self._gathered: GatheredFiles | None = None
        self._at_exit = contextlib.ExitStack()

    def before_conftests(self, config: pytest.Config, args: list[str]) -> None:
        super().before_conftests(config, args)
        # A process of its own reports the coverage.
        config.known_args_namespace.cov_source = []

    def take_over(self, config: pytest.Config) -> None:
        super().take_over(config)
        run_options = options.take_over(config, self._launch)
        options.switch_off_in_controller(config)
        xdist_api.act_as_controller(config, self._launch.slots, run_options.dist)
        self._nodes = Nodes(config, self._launch, self._channel, self._variables)
        # Plugins look for xdist's session under this name.
        config.pluginmanager.register(self, "dsession")
        self.nodemanager = self._nodes.manager
        config.pluginmanager.register(self._exit_status, "chipherd-exit-status")
        if self._is_main:
            self._terminal.show_plugins_live(self._channel)
            self._watch_plugin_files(config, sees_whole_session=True)
        elif not self._launch.origin:
            # This host may share the main controller's disk.
            self._guard = EarlierOutputGuard(config, self._launch.run_began, may_append=False)
            self._guard.cover_startup()

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        temp_folders.assign_shared_base(config, self._launch)
        add_markers(config, Needs(self._launch.markers))
        internals.append_to_log_file(config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        internals.redirect_terminal(session.config, self._terminal)
        self._channel.dump_stacks_on_crash()

    def pytest_collection(self) -> bool:
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        reports = Reports(session, self._nodes)
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        self._nodes.announce()
        self._end_startup()
        self._channel.send({"ready": {"ready": None, "shows_output": True, "temp_folders": []}})
        while (command := self._channel.receive())["command"] != "finish":
            match command["command"]:
                case "node_starting":
                    self._nodes.start(command)
                case "node_data":
                    self._nodes.receive(command)
                case "node_down":
                    self._nodes.stop(command)
                case "cases":
                    reports.add_cases(command["cases"])
                case "attempted":
                    reports.add_attempt(command)
                case "replaced":
                    reports.discard(command["case"])
                case "stopped":
                    reports.stop(command["is_success"])
                    self._exit_status.has_stopped_with_success = command["is_success"]
            self._exit_status.stop_if_asked(session)
        self._before_closing_hooks(session)
        reports.deliver_the_rest()
        is_complete = reports.is_complete and self._is_main and not self._launch.has_selection
        self._nodes.report_ends(reports.test_ids, is_complete)
        heap.shorten_cleanup(session.testscollected)
        self._exit_status.after_last_test(session, reported_failures=reports.failures)
        return True

    def _end_startup(self) -> None:
        if self._guard:
            self._guard.end_startup()
        if self._plugin_files:
            self._plugin_files.end_startup()
        if self._launch.origin and not self._is_main:
            self._gathered = GatheredFiles(self._launch.suite_folder, self._channel)

    def _before_closing_hooks(self, session: pytest.Session) -> None:
        if self._guard:
            self._at_exit.enter_context(self._guard.covering_all_files())
        if self._plugin_files:
            self._plugin_files.after_last_test()
        if self._gathered:
            self._gathered.after_last_test()
        if not self._is_main:
            ignore_verdicts_on_reports(session)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, Any, None]:
        self._channel.exit_if_child(session.exitstatus)
        # The client writes the last failures, and the test process the state of `--sw`.
        internals.block_cache_writes(
            session.config, {"cache/lastfailed", "cache/nodeids", "cache/stepwise"}
        )
        self._exit_status.before_finish_hooks(session)
        yield

    def close(self, status: int) -> None:
        self._at_exit.close()
        super().close(status)
        if self._gathered:
            self._gathered.close()
        sys.stdout.flush()
        self._exit_status.close(status)
