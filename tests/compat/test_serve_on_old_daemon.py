"""The daemon of an earlier release tags no messages, which `serve` cannot do without."""

from serve_support import Legacy, Serve, hello
from support import PUPPET, text_of


def test_serve_asks_for_a_restart_of_an_earlier_daemon(mcpd, install, release):
    install("current")
    with Serve(mcpd) as serve:
        install(release)
        mcpd("new", "p", "--", *PUPPET)
        install("current")
        refused = serve.http(hello())
        assert refused.status == 503
        assert "run: mcpd daemon restart" in refused.last()["error"]["message"]
        assert "run: mcpd daemon restart" in mcpd("serve", "--port", "0", status=4).stderr
        mcpd("daemon", "restart")
        assert text_of(Legacy(serve).call("echo", message="now").last()) == "now"
