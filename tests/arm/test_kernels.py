"""The end-to-end tests again, with gdb-multiarch against rspd on real ARM kernels. See docs/linux.md."""

import os

import pytest
import test_conditions
import test_fork_and_exec
import test_hits_and_signals
import test_linux
import test_registers_and_memory
import test_source_level
import test_stepping
import test_watchpoints
from guest import Guest, GuestBackend
from harness import Gdb, scaled

# armv7 comes twice, because it has two instruction sets.
MACHINES = os.environ.get("RSPD_GUESTS", scaled("arm64", "arm64,armv7,armv7-arm")).split(",")

pytestmark = pytest.mark.xdist_group("guest")


class CrossGdb(Gdb):
    def __init__(self, backend):
        super().__init__(backend, "gdb-multiarch")

    def open(self, address, **options):
        self.local_files = False
        self.command(f"set sysroot {self.backend.guest.board.sysroot}")
        self.command(f"set solib-search-path {self.backend.guest.board.sysroot}/lib")
        self.command(f"file {self.program}")
        return super().open(address, **options)


@pytest.fixture(scope="module", params=MACHINES)
def guest(request, tmp_path_factory):
    cpu, _, instruction_set = request.param.partition("-")
    guest = Guest(cpu, tmp_path_factory.mktemp("guest"), ["-marm"] if instruction_set else [])
    yield guest
    guest.close()


@pytest.fixture
def backend(guest, tmp_path):
    backend = GuestBackend(guest, tmp_path)
    yield backend
    print(backend.transcript())
    backend.close()


def run(test, backend):
    names = test.__code__.co_varnames[: test.__code__.co_argcount]
    fixtures = {name: backend.own(CrossGdb(backend)) for name in names if name in ("gdb", "debugger")}
    fixtures |= {"backend": backend, "opt": scaled("-O0", "-O2") if "debugger" in names else "-O0"}
    test(*(fixtures[name] for name in names))
    backend.check()


QUICK = [
    test_source_level.test_step_next_and_finish,
    test_source_level.test_calls_in_expressions_leave_the_program_as_it_was,
    test_source_level.test_a_breakpoint_that_several_threads_hit,
    test_stepping.test_a_swallowed_hit_on_every_instruction_changes_nothing,
    test_watchpoints.test_adjacent_words_are_told_apart,
    test_linux.test_blocking_calls_survive_attach_halts_and_detach,
]
THOROUGH = [
    test_source_level.test_breakpoints_backtrace_variables_and_exit_status,
    test_stepping.test_stepping_through_exclusive_accesses_and_conditional_instructions,
    test_linux.test_allocating_memory_leaves_a_signal_in_hand,
    test_linux.test_a_restarted_call_still_fails_for_a_signal_with_a_handler,
    test_source_level.test_a_bad_access_is_reported_with_its_address,
    test_source_level.test_interrupt_stops_every_thread_and_never_reaches_the_program,
    test_source_level.test_attach_break_and_detach,
    test_stepping.test_next_over_a_line_that_loops,
    test_stepping.test_a_range_is_stepped_on_the_device,
    test_hits_and_signals.test_signals_arrive_while_stepping,
    test_hits_and_signals.test_a_fault_is_passed_on_to_a_handler_that_repairs_it,
    test_registers_and_memory.test_breaking_by_address_stepping_and_writing_a_register,
    test_registers_and_memory.test_each_thread_has_its_own_thread_local_variable,
    test_fork_and_exec.test_breakpoints_work_after_a_vfork,
    test_fork_and_exec.test_a_system_call_is_caught_on_entry_and_return,
    test_conditions.test_the_server_counts_every_hit_of_eight_threads,
    test_linux.test_blocking_calls_survive_a_call_in_each_thread,
    test_linux.test_a_timed_wait_ends_however_often_it_is_halted,
    test_linux.test_attaching_after_the_first_thread_has_exited,
    test_linux.test_a_clone_that_shares_memory_is_debugged_as_a_thread,
    test_linux.test_a_withheld_signal_keeps_its_contents_when_it_is_given_later,
    test_watchpoints.test_a_thread_created_later_is_watched,
    test_watchpoints.test_an_unaligned_range_is_watched_to_the_byte,
    test_watchpoints.test_a_hardware_breakpoint_is_hit_each_time_and_leaves_code_alone,
]


def name_of(test):
    return test.__name__.removeprefix("test_")


@pytest.mark.parametrize("test", scaled(QUICK, QUICK + THOROUGH), ids=name_of)
def test_on_a_kernel(backend, test):
    run(test, backend)
