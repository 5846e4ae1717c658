"""Running a test's body in a process that has compiled no kernel, and that may crash or hang."""

import multiprocessing

# Importing PyTorch takes seconds, so it is done once, in a server from which each process is forked.
FORK_SERVER = multiprocessing.get_context("forkserver")
FORK_SERVER.set_forkserver_preload(
    ["pytest", "torch._dynamo", "semiparse_models.cli.app", "semiparse_models.training.run"]
)


def run_in_new_process(function, *arguments, copies=1):
    run_in_new_processes(function, [arguments] * copies)


def run_in_new_processes(function, calls):
    """Fail unless `function(*arguments)` returns within two minutes, for each of the concurrent calls."""
    processes = [FORK_SERVER.Process(target=function, args=arguments, daemon=True) for arguments in calls]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
        process.kill()
    exit_codes = [process.exitcode for process in processes]
    assert exit_codes == [0] * len(calls), f"{function.__name__} exited with {exit_codes}"
