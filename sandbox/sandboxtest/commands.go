package sandboxtest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandseam/sandseam/sandbox"
)

var commandCases = []testCase{
	{"01-command/args-see-no-shell", quick, func(c *check) {
		args := []string{"$HOME", "a b", "*", "", "; exit 1", "`id`", "'\"\\", "line\nbreak", "\xff\xfe", "-n"}
		got := c.output(sandbox.Cmd{Args: append([]string{"printf", "[%s]"}, args...)})
		sameBytes(c, "the arguments", got, "["+strings.Join(args, "][")+"]")
	}},
	{"01-command/script-is-plain-bash", quick, func(c *check) {
		c.prints(`a=(x y); [[ -n $BASH_VERSION ]] && echo "${a[1]}" $#`, "y 0")
		c.prints(`shopt -q login_shell || [[ $- == *[ieu]* ]] || [[ -o pipefail ]] || echo plain`, "plain")
		c.prints("cat <<'E'\n$x \\\nE\nfalse\necho $LINENO # no newline", "$x \\\n5")
		c.prints("trap 'echo bye' EXIT; echo \xff", "\xff\nbye")
		same(c, "the exit code of a script that starts with a hyphen", c.script("-x").ExitCode, 127)
		res := c.script(`echo "open`)
		c.that(res.ExitCode == 2 && len(res.Stderr) > 0, "a syntax error gave %d and %q", res.ExitCode, res.Stderr)
	}},
	{"01-command/nothing-carries-over", quick, func(c *check) {
		before := c.sh("pwd; umask")
		c.sh("export LEFT=1; cd /; umask 077")
		c.prints(`pwd; umask; printf %s "$LEFT"`, before)
	}},
	{"01-command/large-script", quick, func(c *check) {
		text := strings.Repeat("it's $x \\ 0123456789\n", 25_000)
		got := c.output(sandbox.Cmd{Script: "cat\ncat <<'E'\n" + text + "E\necho $#", Stdin: strings.NewReader("input\n")})
		sameBytes(c, "the output of a 500 KB script", got, "input\n"+text+"0\n")
	}},
	{"01-command/no-stray-descriptors-or-signal-state", quick, func(c *check) {
		c.prints(`for fd in $(seq 3 64); do [ ! -e /proc/$$/fd/$fd ] || echo $fd; done`, "")
		c.prints(`yes | head -n1; echo "${PIPESTATUS[0]}"`, "y\n141")
		got := c.output(sandbox.Cmd{Args: []string{"grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"}})
		same(c, "blocked and ignored signals", strings.Fields(got), []string{"SigBlk:", "0000000000000000", "SigIgn:", "0000000000000000"})
	}},
	{"01-command/program-is-found-by-its-own-dir-and-path", quick, func(c *check) {
		c.ok(c.sb.WriteFile(c.ctx, c.at("bin/tool"), []byte("#!/bin/sh\necho found\n"), 0o755))
		sameBytes(c, "a relative program", c.output(sandbox.Cmd{Args: []string{"./tool"}, Dir: "bin"}), "found\n")
		env := map[string]string{"PATH": c.sh("pwd") + "/bin"}
		sameBytes(c, "a program on the command's PATH", c.output(sandbox.Cmd{Args: []string{"tool"}, Env: env}), "found\n")
	}},
	{"01-command/login-reads-the-profile", quick, func(c *check) {
		c.write(".bash_profile", "export FROM_PROFILE=yes\n")
		cmd := sandbox.Cmd{Script: `echo "[$FROM_PROFILE]"`, Env: map[string]string{"HOME": c.sh("pwd")}}
		sameBytes(c, "without Login", c.output(cmd), "[]\n")
		cmd.Login = true
		c.that(strings.HasSuffix(c.output(cmd), "[yes]\n"), "a script with Login did not read the profile")
		cmd.Script, cmd.Args = "", []string{"printenv", "FROM_PROFILE"}
		c.that(strings.HasSuffix(c.output(cmd), "yes\n"), "Args with Login did not read the profile")
	}},

	{"02-streams/exact-bytes", quick, func(c *check) {
		res := c.script(`printf '\np\n\n\nq\rr'; printf 'a\377\000b' >&2`)
		sameBytes(c, "stdout", res.Stdout, "\np\n\n\nq\rr")
		sameBytes(c, "stderr", res.Stderr, "a\xff\x00b")
		var out bytes.Buffer
		c.output(sandbox.Cmd{Script: `head -c 6000000 /dev/zero | tr '\0' x`, Stdout: &out})
		sameBytes(c, "one long line", out.Bytes(), strings.Repeat("x", 6_000_000))
	}},
	{"02-streams/by-their-names-in-dev", quick, func(c *check) {
		res := c.run(sandbox.Cmd{Script: `cat /dev/stdin >/dev/stdout; echo e >/dev/stderr; cat <(echo p)`, Stdin: strings.NewReader("i\n")})
		sameBytes(c, "stdout", res.Stdout, "i\np\n")
		sameBytes(c, "stderr", res.Stderr, "e\n")
	}},
	{"02-streams/large-stdin", quick, func(c *check) {
		data := noise(16 << 20)
		var out bytes.Buffer
		c.output(sandbox.Cmd{Args: []string{"cat"}, Stdin: bytes.NewReader(data), Stdout: &out})
		sameBytes(c, "what cat returned", out.Bytes(), data)
		c.output(sandbox.Cmd{Args: []string{"true"}, Stdin: bytes.NewReader(data)})
	}},
	{"02-streams/output-after-the-end-of-stdin", sleepy, func(c *check) {
		got := c.output(sandbox.Cmd{Script: "wc -c; sleep 1; echo after", Stdin: strings.NewReader("abc")})
		sameBytes(c, "the output", got, "3\nafter\n")
	}},
	{"02-streams/blocked-stdin-is-not-waited-for", quick, func(c *check) {
		stdin, _, _ := c.pipe()
		c.exits(c.start(c.ctx, sandbox.Cmd{Script: "exit 4", Stdin: stdin}), 4)
	}},
	{"02-streams/as-they-come", quick, func(c *check) {
		stdin, send, end := c.pipe()
		var out, errs transcript
		p := c.start(c.ctx, sandbox.Cmd{Script: `while read -r x; do printf "<$x>"; printf "($x)" >&2; done`, Stdin: stdin, Stdout: &out, Stderr: &errs})
		for _, word := range []string{"a", "b"} {
			send(word + "\n")
			c.awaitText(&out, "<"+word+">")
			c.awaitText(&errs, "("+word+")")
		}
		end()
		c.exits(p, 0)
	}},
	{"02-streams/one-writer-for-both", quick, func(c *check) {
		var inside, total atomic.Int64
		w := writerFunc(func(p []byte) (int, error) {
			c.that(inside.Add(1) == 1, "Stdout and Stderr were written at the same time")
			time.Sleep(100 * time.Microsecond)
			inside.Add(-1)
			total.Add(int64(len(p)))
			return len(p), nil
		})
		c.output(sandbox.Cmd{Script: "head -c 1000000 /dev/zero >&2 & head -c 1000000 /dev/zero; wait", Stdout: w, Stderr: w})
		same(c, "the bytes written", total.Load(), 2_000_000)
	}},
	{"02-streams/nothing-waits-for-a-person", quick, func(c *check) {
		c.prints("cat; [ -t 0 ] || [ -t 1 ] || [ -t 2 ] || echo none", "none")
		c.that(!c.succeeds(": </dev/tty"), "the command has a controlling terminal")
		c.that(!c.succeeds("read x </dev/tty"), "a read of /dev/tty succeeded")
		c.sh(`git init -q . && git config user.name t && git config user.email t@example.com &&
			for i in $(seq 200); do printf 'commit refs/heads/long\ncommitter t <t@example.com> 1 +0000\ndata 1\nm\n'; done | git fast-import --quiet`)
		c.prints("git log long | grep -c ^commit", "200")
		c.exits(c.start(c.ctx, sandbox.Cmd{Script: "git log long"}), 0)
		_, err := c.wait(c.start(c.ctx, sandbox.Cmd{Script: "git commit --allow-empty"}))
		c.ok(err)
	}},
	{"02-streams/slow-consumer", quick, func(c *check) {
		var out bytes.Buffer
		slow := writerFunc(func(p []byte) (int, error) {
			time.Sleep(time.Duration(len(p)) * 40 * time.Nanosecond)
			return out.Write(p)
		})
		c.output(sandbox.Cmd{Script: "seq 2700000 | tee copy", Stdout: slow})
		c.that(out.Len() > 20_000_000, "only %d bytes came", out.Len())
		c.holds("copy", out.String())
	}},
	{"02-streams/a-stalled-command-stalls-no-other", sleepy, func(c *check) {
		stalled, release := context.WithCancel(c.ctx)
		defer release()
		var total atomic.Int64
		p := c.start(c.ctx, sandbox.Cmd{Script: "head -c 100000000 /dev/zero; touch done", Stdout: writerFunc(func(p []byte) (int, error) {
			total.Add(int64(len(p)))
			<-stalled.Done()
			return len(p), nil
		})})
		c.await("output came", func() bool { return total.Load() > 0 })
		other := c.start(c.ctx, sandbox.Cmd{Script: "sleep 1; seq 100000"})
		sameBytes(c, "another command's output", c.exits(other, 0).Stdout, numbers(1, 100_000))
		c.that(!c.exists("done"), "no back-pressure: 100 MB were written while nobody read")
		release()
		c.exits(p, 0)
		same(c, "the bytes delivered", total.Load(), 100_000_000)
	}},
	{"02-streams/500-at-once", alone, func(c *check) {
		cmd := c.here(sandbox.Cmd{})
		var wg sync.WaitGroup
		var wrong atomic.Int64
		for i := range 500 {
			wg.Go(func() {
				cmd := cmd
				cmd.Script = fmt.Sprintf("echo x%d; exit %d", i, i%2*9)
				res, err := c.sb.Run(c.ctx, cmd)
				if (err != nil || res.ExitCode != i%2*9 || string(res.Stdout) != fmt.Sprintf("x%d\n", i)) && wrong.Add(1) < 4 {
					c.Errorf("%q gave %d, %q and %v", cmd.Script, res.ExitCode, res.Stdout, err)
				}
			})
		}
		wg.Wait()
	}},

	{"03-exit/codes-are-results", quick, func(c *check) {
		for _, code := range []int{0, 1, 9, 124, 126, 127, 137, 143, 255} {
			res := c.script("exit " + strconv.Itoa(code))
			same(c, "the exit", res.Exit, sandbox.Exit{ExitCode: code, Duration: res.Duration})
			c.that(res.Duration > 0, "the duration is %v", res.Duration)
		}
	}},
	{"03-exit/signals", quick, func(c *check) {
		for _, sig := range []sandbox.Signal{sandbox.SIGKILL, sandbox.SIGTERM, sandbox.SIGUSR1} {
			res := c.script(fmt.Sprintf("echo half; kill -%d $$; sleep 5", sig))
			same(c, "the exit", res.Exit, sandbox.Exit{ExitCode: 128 + int(sig), Signal: sig, Duration: res.Duration})
			sameBytes(c, "the output", res.Stdout, "half\n")
		}
	}},
	{"03-exit/bad-program-or-directory", quick, func(c *check) {
		c.write("plain-file", "#!/bin/sh\n")
		for _, bad := range []struct {
			cmd     sandbox.Cmd
			name    string
			classes []error
		}{
			{sandbox.Cmd{Args: []string{"no-such-program"}}, "no-such-program", []error{sandbox.ErrProgram, fs.ErrNotExist}},
			{sandbox.Cmd{Args: []string{"./no/such"}}, "no/such", []error{sandbox.ErrProgram, fs.ErrNotExist}},
			{sandbox.Cmd{Args: []string{"./plain-file"}}, "plain-file", []error{sandbox.ErrProgram, fs.ErrPermission}},
			{sandbox.Cmd{Script: "true", Dir: "no-such-dir"}, "no-such-dir", []error{fs.ErrNotExist}},
			{sandbox.Cmd{Script: "true", Dir: "plain-file"}, "plain-file", nil},
		} {
			res, err := c.try(bad.cmd)
			c.fails(bad.name, err, bad.classes...)
			c.names(err, bad.name)
			same(c, "the exit code of what never ran", res.ExitCode, -1)
		}
		same(c, "the exit code of a script whose program is missing", c.script("no-such-program").ExitCode, 127)
	}},

	{"06-output/head-and-tail", quick, func(c *check) {
		all := numbers(1, 10_000)
		res := c.run(sandbox.Cmd{Script: "seq 10000; seq 10000 >&2", MaxOutput: 100})
		sameBytes(c, "stdout", res.Stdout, all[:50]+all[len(all)-50:])
		sameBytes(c, "stderr", res.Stderr, res.Stdout)
		same(c, "the bytes dropped", []int64{res.StdoutDropped, res.StderrDropped}, []int64{int64(len(all) - 100), int64(len(all) - 100)})
		var out bytes.Buffer
		c.output(sandbox.Cmd{Script: "seq 10000", MaxOutput: 100, Stdout: &out})
		sameBytes(c, "what a writer got", out.Bytes(), all)
	}},
	{"06-output/flood", alone, func(c *check) {
		size := int64(200_000_000)
		if c.cfg.Thorough {
			size = 2_000_000_000
		}
		var res sandbox.Result
		c.boundedMemory(func() { res = c.script(fmt.Sprintf("yes | head -c %d; echo last", size)) })
		c.that(bytes.HasSuffix(res.Stdout, []byte("y\nlast\n")), "the tail lacks the last line")
		same(c, "the bytes kept", len(res.Stdout), sandbox.DefaultMaxOutput)
		same(c, "the bytes dropped", res.StdoutDropped, size+5-sandbox.DefaultMaxOutput)
	}},

	{"07-once/whatever-the-outcome", quick, func(c *check) {
		for _, end := range []string{"true", "exit 1", "exit 255", "kill -KILL $$"} {
			c.script("echo hit >>count; " + end)
		}
		c.holds("count", strings.Repeat("hit\n", 4))
	}},
}

// endless is an input with no end.
var endless io.Reader = readerFunc(func(p []byte) (int, error) {
	clear(p)
	return len(p), nil
})
