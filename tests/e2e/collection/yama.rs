//! Yama's `ptrace_scope` 1 keeps a user from all processes but the agent's descendants. The setting
//! is the whole machine's, so these tests take it as it is, and `test-kernels` sets it both ways.

use profdrain_tests::*;

#[test]
fn a_running_process_is_refused_with_the_remedy_where_yama_forbids_it() {
    for command in ["attach", "snapshot"] {
        let scratch = Scratch::for_user(User::Nobody);
        let mut target = (scratch.command_line(steps("work 3 say up serve"))).start_under_yama();
        target.wait_for_stdout("up");
        let pid = target.pid().to_string();
        let mut agent = (scratch.profdrain().args([command, "-o", "out", &pid])).start();
        if ptrace_scope() == 0 {
            if command == "attach" {
                agent.wait_for_stderr("ready");
                agent.signal(Signal::SIGTERM);
            }
            agent.wait().assert_code(0);
            assert_eq!(calls(scratch.out(), "work"), 3);
        } else {
            let refused = (agent.wait().assert_code(1))
                .assert_stderr_has("kernel.yama.ptrace_scope is 1")
                .assert_stderr_has("`profdrain run`")
                .assert_stderr_has("sysctl kernel.yama.ptrace_scope=0");
            assert_eq!(refused.stderr.lines().count(), 1, "{refused}");
        }
        target.write_line("1");
        target.wait_for_stdout("served");
        target.finish().assert_code(0);
    }
}

/// Yama goes by who a process's ancestors are now, and an orphan has lost its own.
#[test]
fn run_follows_children_and_orphans_whatever_yama_says() {
    let scratch = Scratch::for_user(User::Nobody);
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    let script = format!(
        "work 1 fork fork setsid read work 2 open {} call 5 close exec work 4 raise 9 end end \
         join say orphaned join",
        plugin.display()
    );
    let mut run = (scratch.profdrain_run_with(&["--wait"], steps(&script))).start_under_yama();
    run.wait_for_stdout("orphaned");
    let finished = run.finish().assert_code(0);
    assert!(!finished.stderr.contains("warning"), "{finished}");
    assert_eq!(calls(scratch.out(), "work"), 7);
    assert_eq!(calls(scratch.out(), "plugin_work"), 5);
}
