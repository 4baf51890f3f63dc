package sandboxtest

import (
	"strings"

	"github.com/sandseam/sandseam/sandbox"
)

var terminalCases = []testCase{
	{"terminals/is-one", quick, func(c *check) {
		res := c.exits(c.start(c.ctx, sandbox.Cmd{TTY: true,
			Script: `[ -t 0 ] && [ -t 1 ] && [ -t 2 ] && stty size </dev/tty; echo "${TERM:+term}[$PAGER$GIT_PAGER]" >&2; exit 3`}), 3)
		sameBytes(c, "the output", res.Stdout, "24 80\r\nterm[]\r\n")
		sameBytes(c, "stderr", res.Stderr, "")
	}},
	{"terminals/output-is-whole", quick, func(c *check) {
		res := c.exits(c.start(c.ctx, sandbox.Cmd{Args: []string{"seq", "20000"}, TTY: true}), 0)
		sameBytes(c, "the output", res.Stdout, strings.ReplaceAll(numbers(1, 20_000), "\n", "\r\n"))
	}},
	{"terminals/resize", quick, func(c *check) {
		stdin, _, _ := c.pipe()
		var out transcript
		p := c.start(c.ctx, sandbox.Cmd{Script: "trap 'stty size; exit' WINCH; stty size; while :; do sleep 0.05; done",
			TTY: true, TTYSize: sandbox.TTYSize{Rows: 30, Cols: 100}, Stdin: stdin, Stdout: &out})
		c.awaitText(&out, "30 100")
		c.ok(p.Resize(c.ctx, sandbox.TTYSize{Rows: 50, Cols: 132}))
		c.awaitText(&out, "50 132")
	}},
	{"terminals/typing-and-ctrl-c", quick, func(c *check) {
		stdin, send, _ := c.pipe()
		var out transcript
		p := c.start(c.ctx, sandbox.Cmd{Args: []string{"sed", "s/a/b/g"}, TTY: true, Stdin: stdin, Stdout: &out})
		send("aaa\r")
		c.awaitText(&out, "aaa\r\nbbb\r\n")
		send("\x03")
		same(c, "the signal", c.exits(p, 130).Signal, sandbox.SIGINT)
	}},
	{"terminals/the-end-of-stdin-is-ctrl-d", quick, func(c *check) {
		c.exits(c.start(c.ctx, sandbox.Cmd{Args: []string{"cat"}, TTY: true}), 0)
		c.exits(c.start(c.ctx, sandbox.Cmd{Script: "cat >got", TTY: true, Stdin: strings.NewReader("a\nno newline")}), 0)
		c.holds("got", "a\nno newline")
	}},
	{"terminals/children-do-not-hold-run", quick, func(c *check) {
		c.exits(c.start(c.ctx, sandbox.Cmd{Script: "trap '' HUP; " + forever + " & echo $! >child", TTY: true}), 0)
		c.script("kill $(cat child)")
	}},
	{"terminals/detached", quick, func(c *check) {
		p := c.detach(sandbox.Cmd{Script: `read -r x; stty size; echo "<$x>"`, TTY: true})
		other := c.reopen().process(p.ID())
		c.ok(other.Resize(c.ctx, sandbox.TTYSize{Rows: 11, Cols: 22}))
		c.ok(c.input(other, "hi\r"))
		log, info := c.log(p.ID(), sandbox.AttachOptions{Follow: true})
		sameBytes(c, "the log", log.stdout, "hi\r\n11 22\r\n<hi>\r\n")
		c.that(info.TTY, "ProcessInfo.TTY is false")
	}},
}
