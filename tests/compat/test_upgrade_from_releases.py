"""A released daemon cannot be upgraded in place, and every message says so."""


def test_a_released_daemon_asks_for_a_restart_which_names_what_it_ends(mcpd, release, install):
    install(release)
    mcpd.puppet()
    ended = ""
    if release != "0.1.0":
        mcpd("call", "p", "about", "--session", "work")
        job = mcpd("call", "p", "wait", "--detach").stdout.strip()
        ended = f"ended the session work of p\nended job {job} (p wait)\n"
    install("current")
    assert "mcpd daemon restart" in mcpd("daemon", "upgrade", status=4).stderr
    assert "`mcpd daemon restart`" in mcpd("daemon", "status").stderr
    assert mcpd("daemon", "restart").stderr == ended
