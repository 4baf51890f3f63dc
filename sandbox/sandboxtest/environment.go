package sandboxtest

import (
	"strings"

	"github.com/sandseam/sandseam/sandbox"
)

// environ returns the variables that cmd's program is given.
func (c *check) environ(cmd sandbox.Cmd) map[string]string {
	c.Helper()
	cmd.Args = []string{"env", "-0"}
	env := map[string]string{}
	for pair := range strings.SplitSeq(strings.TrimSuffix(c.output(cmd), "\x00"), "\x00") {
		name, value, _ := strings.Cut(pair, "=")
		_, twice := env[name]
		c.that(!twice, "the variable %s is set twice", name)
		env[name] = value
	}
	return env
}

var environmentCases = []testCase{
	{"08-environment/nothing-from-the-host", quick, func(c *check) {
		_, leaked := c.environ(sandbox.Cmd{})[hostVariable]
		c.that(!leaked, "the host's variable %s is set in the sandbox", hostVariable)
	}},
	{"08-environment/defaults", quick, func(c *check) {
		env := c.environ(sandbox.Cmd{})
		same(c, "HOME", env["HOME"], c.sb.Info().Home)
		same(c, "GIT_TERMINAL_PROMPT", env["GIT_TERMINAL_PROMPT"], "0")
		for _, name := range []string{"PATH", "PAGER", "EDITOR"} {
			c.that(env[name] != "", "%s is not set", name)
		}
	}},
	{"08-environment/layers", quick, func(c *check) {
		c.needCommands()
		c = c.fresh(func(s *sandbox.Spec) {
			s.Env["PAGER"], s.Env["A"], s.Env["B"], s.Env["C"], s.Env["D"] = "spec", "spec", "spec", "spec", "spec"
		})
		env := c.environ(sandbox.Cmd{Env: map[string]string{"B": "cmd", "D": "cmd", "E": ""}, Unset: []string{"C", "D", "EDITOR"}})
		for name, want := range map[string]string{"PAGER": "spec", "A": "spec", "B": "cmd", "C": "unset", "D": "cmd", "E": "", "EDITOR": "unset"} {
			got, set := env[name]
			if !set {
				got = "unset"
			}
			same(c, name, got, want)
		}
		c.reopen().prints("echo $A $B $C", "spec spec spec")
	}},
	{"08-environment/exact-and-on-no-command-line", quick, func(c *check) {
		c.needCommands()
		secret := unique()
		value := secret + " 'q\" \n$HOME `id` \\ é=%s\n"
		c = c.fresh(func(s *sandbox.Spec) { s.Env["OF_SPEC"] = value })
		cmd := sandbox.Cmd{Env: map[string]string{"OF_CMD": value + "\xff"}}
		env := c.environ(cmd)
		sameBytes(c, "the Spec's variable", env["OF_SPEC"], value)
		sameBytes(c, "the Cmd's variable", env["OF_CMD"], value+"\xff")

		cmd.Script = "echo $$ >ready; " + forever + "; true"
		c.start(c.ctx, cmd)
		c.pids("ready")
		c.that(!strings.Contains(c.sh("ps -ww -eo args"), secret), "a variable is on a command line in the sandbox")
		c.that(!onHost(secret), "a variable is on a command line on the host")
	}},
}
