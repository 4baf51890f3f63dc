package main

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/sandseam/sandseam/sandbox/seed"
)

var e2bRows = []string{"e2b command", "e2b command, not login", "e2b command, 16 callers x 20", "e2b stdout 64 MiB", "e2b write 4 KiB", "e2b read 4 KiB", "e2b list 10,000 entries"}

// headers adds its own to each request.
type headers struct {
	next http.RoundTripper
	add  map[string]string
}

func (h headers) RoundTrip(r *http.Request) (*http.Response, error) {
	for name, value := range h.add {
		r.Header.Set(name, value)
	}
	return h.next.RoundTrip(r)
}

// sdkCommand starts a command as E2B's SDK does, in JSON. Both daemons get a
// home with no profile, so that neither pays for this user's.
func (e *envd) sdkCommand(least int, args ...string) error {
	message, err := json.Marshal(map[string]any{
		"process": map[string]any{"cmd": "/bin/bash", "args": args, "envs": map[string]string{"HOME": "/nonexistent"}}, "stdin": false,
	})
	if err != nil {
		return err
	}
	return e.start("application/connect+json", string(message), least)
}

// e2b sends the same requests to sandboxd and to envd.
func (d *daemonBench) e2b() (err error) {
	us, err := newEnvd("http://" + d.address)
	if err != nil {
		return err
	}
	add := map[string]string{"X-Api-Key": d.token}
	us.user, us.client.Transport = "user", headers{us.client.Transport, add}
	var made struct{ SandboxID, EnvdAccessToken string }
	if err := us.call(http.MethodPost, "/v2/sandboxes", "application/json", []byte(`{"timeout":3600}`), func(r io.Reader) error {
		return json.NewDecoder(r).Decode(&made)
	}); err != nil {
		return err
	}
	add["E2b-Sandbox-Id"], add["X-Access-Token"] = made.SandboxID, made.EnvdAccessToken
	sb, err := d.provider.Open(d.ctx, made.SandboxID)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sb.Destroy(d.ctx)) }()
	flat := filepath.Join(d.dir, "e2b-flat")
	if d.wants("daemon/" + e2bRows[6]) {
		if err := errors.Join(makeTree(flat, 1), seed.Dir(d.ctx, sb, flat, seed.DirOptions{})); err != nil {
			return err
		}
	}

	const large = 64 << 20
	data, dirs := noise(smallFile), map[*envd]string{us: "/home/user", d.peer: flat}
	file := func(e *envd) fileBaseline { return e.file(dirs[e]+"/file", 0) }
	var rows []row
	for i, r := range []struct {
		rounds, callers int
		speedup         float64
		do              func(*envd) error
	}{
		{500, 1, 2, func(e *envd) error { return e.sdkCommand(0, "-l", "-c", "true") }},
		{500, 1, 2, func(e *envd) error { return e.sdkCommand(0, "-c", "true") }},
		{10, 16, 2, func(e *envd) error { return e.sdkCommand(0, "-l", "-c", "true") }},
		{9, 1, 1, func(e *envd) error { return e.sdkCommand(large, "-c", strings.Join(zeros(large), " ")) }},
		{200, 1, 0, func(e *envd) error { return file(e).write(data) }},
		{200, 1, 0, func(e *envd) error { return file(e).read(io.Discard) }},
		{10, 1, 1, func(e *envd) error {
			body, _ := json.Marshal(map[string]string{"path": dirs[e] + "/d0"}) // strings cannot fail
			return e.call(http.MethodPost, "/filesystem.Filesystem/ListDir", "application/json", body, discard)
		}},
	} {
		ours, theirs := us.job(func() error { return r.do(us) }), d.peer.job(func() error { return r.do(d.peer) })
		if r.callers > 1 {
			ours, theirs = together(r.callers, 20, ours), together(r.callers, 20, theirs)
		}
		rows = append(rows, row{"daemon/" + e2bRows[i], r.rounds, ours, []baseline{{"envd", theirs, r.speedup}}})
	}
	// Bash and the machine's profile are most of a command, whoever starts it.
	rows[0].against = append(rows[0].against, baseline{"os/exec", timed(func() error {
		cmd := exec.Command("/bin/bash", "-l", "-c", "true")
		cmd.Env = []string{"HOME=/nonexistent", "PATH=/usr/bin:/bin"}
		return cmd.Run()
	}), 0})
	// Reading needs the files even when the row that writes them is left out.
	if _, err := medians([]job{rows[4].ours, rows[4].against[0].run}, 0); err != nil {
		return err
	}
	return d.measure(rows...)
}
