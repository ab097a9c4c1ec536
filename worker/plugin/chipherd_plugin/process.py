"""The life of a test process: it sets up the plugin's parts, and calls each at its time.

The public methods of `TestProcess` are in the order in which they run.
"""

import os
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from .collection.collection import Collection
from .collection.crashing_files import CrashingFileGuard
from .collection.masked_names import MaskedLastFailures
from .compat import internals, options, xdist_options, xdist_worker
from .compat.client_paths import RUN_FOLDER
from .compat.controller_need import has_closing_hook
from .compat.stepwise import Stepwise
from .file_safety import temp_folders
from .file_safety.pruning import PruningGuard
from .frameworks.device_counts import DeviceCounts
from .frameworks.monitor import FrameworkMonitor
from .frameworks.ranks import Rank
from .frameworks.timing import FrameworkTimer
from .frameworks.torch_limits import limit_compile_threads
from .frameworks.torch_monitor import leased_runtime
from .frameworks.visible_devices import VisibleDevicesGuard
from .late_imports import heap
from .protocol.channel import Channel
from .protocol.limits import clip
from .protocol.messages import Launch
from .pytest_process import PytestProcess, add_markers
from .reporting.coverage import Coverage
from .reporting.metadata import TestMetadata
from .reporting.session_summary import SessionSummary
from .reuse.refusal import reason_not_to_reuse
from .running.checkpoint import Checkpoint
from .running.debugger import Debugger
from .running.exit_status import ExitStatusCheck
from .running.handshake import Restart, ask_for_serial
from .running.memory import MemoryLimit
from .running.node import Node
from .running.ready import ready_event
from .running.runner import Runner
from .running.timeouts import TimeoutBackstop, has_timeout_plugin
from .running.unreported_failures import UnreportedFailures
from .tree_checks import withheld_variables

if TYPE_CHECKING:
    from .reporting.controller_feed import ControllerFeed
    from .tree_checks.checks import TreeChecks


class TestProcess(PytestProcess):
    def __init__(
        self, launch: Launch, channel: Channel, tree_checks: "TreeChecks | None", restart: Restart
    ) -> None:
        self._device_counts = DeviceCounts()
        self._device_counts.watch()
        #: chipherd's own warnings, which go into the run's summary with the suite's.
        self._own_warnings: list[str] = []
        withheld_variables.watch(launch, self._warn)
        super().__init__(launch, channel, tree_checks, self._warn)
        #: `None` under `-n 0`.
        self._node = None if launch.is_serial else Node(launch, channel, restart)
        self._visible_devices = VisibleDevicesGuard(launch.visibility_variables, channel)
        self._frameworks = FrameworkMonitor(
            launch.folder,
            os.getpid(),
            leased_runtime(launch.visibility_variables),
            launch.gpu_memory_fraction,
        )
        self._timer = FrameworkTimer(channel.clock)
        if launch.threads:
            limit_compile_threads(launch.threads)
        self._rank: Rank | None = None
        self._compile_cache = None
        if launch.reads_compile_cache:
            from .compile_cache.cache import CompileCache

            self._compile_cache = CompileCache(launch, channel)
        self._coverage = Coverage(launch, channel)
        self._memory_limit = MemoryLimit(launch.memory_limit)
        self._exit_status = ExitStatusCheck(channel, sees_whole_session=launch.is_serial)
        self._runner: Runner | None = None
        self._inputs = None
        if launch.records_inputs and not launch.is_rank:
            from .reuse.observer import InputObserver

            self._inputs = InputObserver(launch.folder)

    def _warn(self, text: str) -> None:
        if text not in self._own_warnings:
            self._own_warnings.append(text)

    def before_conftests(self, config: pytest.Config, args: list[str]) -> None:
        if self._node and xdist_options.asks_for_no_workers(args):
            ask_for_serial(self._channel)
        super().before_conftests(config, args)
        if self._launch.is_rank:
            self._rank = Rank()
            config.pluginmanager.register(self._rank, "chipherd-rank")
        self._coverage.before_pytest_cov(config.known_args_namespace)
        if self._node:
            xdist_worker.set_variables(config, self._launch)
        config.pluginmanager.register(xdist_worker.fixtures(config, self._launch), "chipherd-xdist")

    def take_over(self, config: pytest.Config) -> None:
        launch, channel, register = self._launch, self._channel, config.pluginmanager.register
        self._metadata = TestMetadata(config)
        self._summary = SessionSummary(channel, config.stash[RUN_FOLDER], self._own_warnings)
        self._options = options.take_over(config, launch)
        super().take_over(config)
        self._pruning = PruningGuard(config, launch, channel)
        self._visible_devices.restore()
        self._begin_session(config)
        self._collection = Collection(config, channel, launch, self._options, self._device_counts)
        self._unreported = UnreportedFailures(channel, self._collection.files)
        register(self._pruning, "chipherd-pruning")
        register(self, "chipherd")
        register(self._exit_status, "chipherd-exit-status")
        register(self._unreported, "chipherd-unreported-failures")
        register(self._collection.discovery, "chipherd-discovery")
        register(CrashingFileGuard(self._collection.files, launch.folder), "chipherd-crashing")
        register(self._metadata, "chipherd-metadata")
        register(self._metadata.fixtures(), "chipherd-xml-attributes")
        register(self._summary, "chipherd-session-summary")
        register(self._summary.fixtures(), "chipherd-suite-properties")
        register(MaskedLastFailures(), "chipherd-masked-failures")
        self._debugger = Debugger(config, launch.folder, self._terminal)
        if launch.has_debugger and config.pluginmanager.has_plugin("debugging"):
            register(self._debugger, "chipherd-debugger")
        if has_timeout_plugin(config):
            register(TimeoutBackstop(channel), "chipherd-timeout-backstop")
        if self._options.is_stepwise:
            register(Stepwise(config, launch.run_uid), "chipherd-stepwise")
        if self._collection.selection:
            register(self._collection.selection, "chipherd-selection")
        if self._inputs:
            register(self._inputs, "chipherd-inputs")
        if launch.visibility_variables:
            register(self._visible_devices, "chipherd-visible-devices")

    def _begin_session(self, config: pytest.Config) -> None:
        """Becomes an xdist worker, or else the one process that sees the whole session."""
        self._coverage.before_session(config)
        if self._node:
            self._pruning.check()  # Before a controller is started, which would act on the options.
            self._node.before_configure(config)
        else:
            self._terminal.show_plugins_live(self._channel)
        if self._launch.role == "serial_again":
            from .file_safety.earlier_output import EarlierOutputGuard

            EarlierOutputGuard(config, self._launch.run_began).cover_startup()
            notice = "pytest was started again for -n 0, so plugins see the session in parts"
            self._channel.send({"notice": notice})
        self._watch_plugin_files(config, sees_whole_session=self._launch.is_serial)

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        temp_folders.assign_base(config, self._launch)
        add_markers(config, self._collection.needs)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        internals.redirect_terminal(session.config, self._terminal)
        internals.capture_into(session.config, self._launch.folder)
        self._channel.dump_stacks_on_crash()
        if self._coverage.only_reports:
            self._terminal.keeps = lambda package: package == "pytest_cov"

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        config, channel = session.config, self._channel
        if self._node:
            self._node.after_collection(config)
        if self._plugin_files:
            self._plugin_files.end_startup()
        self._visible_devices.restore()
        self._visible_devices.is_starting = False
        self._runner = Runner(
            session,
            channel,
            self._collection,
            self._metadata,
            Checkpoint(session, channel, self._unreported, self._frameworks, self._compile_cache),
            self._memory_limit,
            self._exit_status,
            rank=self._rank,
            feed=self._feed,
            debugger=self._debugger,
        )
        config.pluginmanager.register(self._runner, "chipherd-runner")
        self._coverage.copy_parts(config)
        ready = ready_event(
            config,
            self._launch,
            self._options,
            self._collection,
            self._metadata,
            self._coverage,
            self._begin_reuse(config),
        )
        channel.send(ready)
        for caveat in (
            *self._options.caveats,
            *options.caveats(config),
            *xdist_worker.caveats(config),
        ):
            channel.send({"notice": caveat})
        try:
            self._runner.serve()
        except pytest.UsageError as error:  # A bad `-k`, for one, is only noticed with a file.
            message = "\n".join(map(str, error.args))
            self._exit_status.stop("usage", pytest.ExitCode.USAGE_ERROR, message)
            raise
        if times := self._timer.times():
            self._channel.send({"framework_times": times}, urgent=False)
        if importer := self._collection.discovery.importer:
            importer.close()
        heap.shorten_cleanup(self._collection.files.tests_collected())
        if self._plugin_files:
            self._plugin_files.after_last_test()
        all_runs = len(session.items) * self._collection.rounds
        self._pruning.has_run_all = self._runner.tests_run >= all_runs
        # `UnreportedFailures` has told the run of every failure so far.
        self._exit_status.after_last_test(session, reported_failures=session.testsfailed)
        return True

    def _begin_reuse(self, config: pytest.Config) -> str | None:
        """Returns why nothing may be reused, if the run has asked for that."""
        if not self._launch.may_reuse:
            return None
        controller_because = self._node.controller_because if self._node else None
        if refusal := reason_not_to_reuse(self._collection, self._coverage, controller_because):
            self._inputs = None
        elif self._inputs:
            self._inputs.end_startup(config, self._collection.files)
        return refusal

    @property
    def _feed(self) -> "ControllerFeed | None":
        return self._node.feed if self._node else None

    @property
    def _has_run_tests(self) -> bool:
        return bool(self._runner and self._runner.tests_run)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, Any, None]:
        config = session.config
        self._channel.exit_if_child(session.exitstatus)
        # In a session without failures, a late one changes the exit status, which `close` checks.
        if self._exit_status.expects_failure and not self._coverage.only_reports:
            self._unreported.check(session)
        # One process knows too little to write these. The client writes the last failures.
        blocked_keys = {"cache/lastfailed", "cache/nodeids"}
        if not self._has_run_tests:
            blocked_keys.add("cache/stepwise")
        internals.block_cache_writes(config, blocked_keys)
        self._coverage.submit_data()
        # A closing hook may leave by `os._exit`, to avoid a driver's crash at exit.
        if self._coverage.is_reporter and self._exit_status.has_run_to_the_end:
            self._coverage.report(config, self._terminal, has_failed=bool(session.testsfailed))
        if self._coverage.only_reports:
            self._channel.send({"torn_down": int(session.exitstatus)}, urgent=False)
        if has_closing_hook(config):
            self._frameworks.probe_if_unknown()
            self._send_warnings(config)
            self._write_inputs()
        if self._node:
            xdist_worker.before_session_finish(config)
        self._exit_status.before_finish_hooks(session)
        outcome = yield
        self._channel.exit_if_child(1 if outcome.excinfo else session.exitstatus)
        self._send_warnings(config)
        if self._feed:
            self._feed.send_output(session)
        temp_folders.apply_retention_policy(config, has_failed=bool(session.testsfailed))

    def _write_inputs(self) -> None:
        if self._inputs and self._exit_status.has_run_to_the_end:
            self._inputs.write()

    def _send_warnings(self, config: pytest.Config) -> None:
        if not self._coverage.only_reports:
            self._summary.send_warnings(config)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_terminal_summary(self) -> Generator[None, Any, None]:
        """Passes on what the plugins that need no controller have to say."""
        is_heard = self._has_run_tests and self._node and not self._feed
        if is_heard:
            self._terminal.keeps = lambda _: True
        yield
        if is_heard and (summary := self._terminal.take().strip()):
            self._channel.send({"notice": f"a test process's summary:\n{clip(summary)}"})

    def close(self, status: int) -> None:
        super().close(status)
        if self._compile_cache:
            self._compile_cache.close()
        self._frameworks.probe_if_unknown()
        self._write_inputs()
        if self._coverage.only_reports and self._exit_status.has_run_to_the_end:
            self._channel.send({"closed": status % 256})
        else:
            self._exit_status.close(status)
