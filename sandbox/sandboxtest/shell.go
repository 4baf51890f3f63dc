package sandboxtest

import (
	"cmp"
	"context"
	"io"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
)

// forever outlasts any case, yet ends by itself if a broken backend leaks it.
const forever = "sleep 600"

// untilGo blocks a script until the case writes the file "go".
const untilGo = "until [ -e go ]; do sleep 0.05; done"

// here makes cmd start in the case's directory.
func (c *check) here(cmd sandbox.Cmd) sandbox.Cmd {
	c.Helper()
	c.needCommands()
	cmd.Dir = c.at(cmp.Or(cmd.Dir, "."))
	return cmd
}

func (c *check) try(cmd sandbox.Cmd) (sandbox.Result, error) {
	c.Helper()
	return c.sb.Run(c.ctx, c.here(cmd))
}

func (c *check) run(cmd sandbox.Cmd) sandbox.Result {
	c.Helper()
	res, err := c.try(cmd)
	c.ok(err)
	return res
}

func (c *check) script(text string) sandbox.Result {
	c.Helper()
	return c.run(sandbox.Cmd{Script: text})
}

// output runs a command that must succeed, and returns its exact output.
func (c *check) output(cmd sandbox.Cmd) string {
	c.Helper()
	res := c.run(cmd)
	if res.ExitCode != 0 {
		c.Fatalf("%.200q exited with %d: %.500s", cmd.Script+strings.Join(cmd.Args, " "), res.ExitCode, res.Stderr)
	}
	return string(res.Stdout)
}

// sh is output for a script, without the last newline.
func (c *check) sh(text string) string {
	c.Helper()
	return strings.TrimSuffix(c.output(sandbox.Cmd{Script: text}), "\n")
}

func (c *check) prints(text, want string) {
	c.Helper()
	sameBytes(c, "the output of "+text, c.sh(text), want)
}

func (c *check) succeeds(text string) bool {
	c.Helper()
	return c.script(text).ExitCode == 0
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// start starts a command that is ended with the case, detached or not.
func (c *check) start(ctx context.Context, cmd sandbox.Cmd) *sandbox.Process {
	c.Helper()
	if cmd.Detach {
		c.need(c.caps.Detach, "Capabilities.Detach")
	}
	if cmd.TTY {
		c.need(c.caps.Terminals, "Capabilities.Terminals")
	}
	p, err := c.sb.Start(ctx, c.here(cmd))
	c.ok(err)
	if cmd.Detach {
		c.Cleanup(func() {
			ctx, cancel := context.WithTimeout(context.Background(), c.cfg.Patience)
			defer cancel()
			_ = p.Kill(ctx) // most have ended, or their sandbox has
		})
	}
	return p
}

func (c *check) wait(p *sandbox.Process) (sandbox.Result, error) {
	c.Helper()
	var res sandbox.Result
	err := c.background("the command", func() (err error) {
		res, err = p.Wait(c.ctx)
		return err
	})()
	return res, err
}

func (c *check) exits(p *sandbox.Process, code int) sandbox.Result {
	c.Helper()
	res, err := c.wait(p)
	c.ok(err)
	same(c, "the exit code", res.ExitCode, code)
	return res
}

// pipe returns a command's input, and a function that sends text down it.
func (c *check) pipe() (r io.Reader, send func(string), end func()) {
	pr, pw := io.Pipe()
	c.Cleanup(func() { pr.Close() })
	return pr, func(text string) {
		c.Helper()
		c.ok(c.background("a write to Stdin", func() error {
			_, err := io.WriteString(pw, text)
			return err
		})())
	}, func() { pw.Close() }
}

// pids waits until each named file holds a process's number.
func (c *check) pids(names ...string) (pids []string) {
	c.Helper()
	for _, name := range names {
		var text string
		c.await("a process wrote "+name, func() bool {
			text, _ = c.tryRead(name)
			return strings.HasSuffix(text, "\n")
		})
		pids = append(pids, strings.TrimSpace(text))
	}
	return pids
}

// living counts those of pids that run. A zombie does not.
func (c *check) living(pids []string) int {
	c.Helper()
	return len(c.sh(`for p in ` + strings.Join(pids, " ") + `; do
		if read -r s </proc/$p/stat && [[ ${s##*) } != [ZX]* ]]; then printf x; fi
	done`))
}

func (c *check) alive(what string, pids []string) {
	c.Helper()
	same(c, "living processes among "+what, c.living(pids), len(pids))
}

func (c *check) gone(what string, pids []string) {
	c.Helper()
	c.eventually(what+" are gone", func() bool { return c.living(pids) == 0 })
}

// family starts every kind of descendant that is hard to find, and waits.
const family = `
	child() { echo "echo \$\$ >$1; exec ` + forever + `"; }
	sh -c "$(child plain)" &
	setsid sh -c "$(child session)" &
	(setsid sh -c "$(child orphan)" &)
	(env -i "$(command -v setsid)" /bin/sh -c "$(child bare)" </dev/null >/dev/null 2>&1 &)
	(trap '' TERM HUP; setsid sh -c "$(child stubborn)" &)
	echo $$ >parent
	wait`

// familyPids waits until all of family runs.
func (c *check) familyPids() []string {
	c.Helper()
	pids := c.pids("plain", "session", "orphan", "bare", "stubborn", "parent")
	c.alive("the command's descendants", pids)
	return pids
}
