//go:build linux

package daemon

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	remote "github.com/sandseam/sandseam/sandbox-http"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

const boxes = "/v1/sandboxes"

func TestARunOutlivesItsReplica(t *testing.T) {
	onEverySite(t, func(t *testing.T, at site) {
		f := startFleet(t, at)
		sb := create(t, connect(t, remote.Options{URL: f.url}), sandbox.Spec{})
		data := noise(16 << 20)
		output, sink := io.Pipe()
		done := make(chan error, 1)
		var res sandbox.Result
		go func() {
			var err error
			res, err = sb.Run(t.Context(), sandbox.Cmd{Script: "echo ran >>count; cat; echo the end >&2; exit 7", Stdin: bytes.NewReader(data), Stdout: sink})
			sink.CloseWithError(err)
			done <- err
		}()
		// The command waits for its reader, with every buffer full both ways. Each
		// replica dies in turn, and so does the one that made the sandbox.
		var got bytes.Buffer
		var dead *sandboxd
		for range 2 {
			_, err := io.CopyN(&got, output, 1<<20)
			require.NoError(t, err)
			if dead != nil {
				await(t, "the client to move", func() bool { return f.wired.Load() != dead })
				dead.start()
			}
			dead = f.wired.Load()
			dead.kill()
		}
		_, err := io.Copy(&got, output)
		dead.start()
		require.NoError(t, err)
		require.NoError(t, <-done)
		assert.True(t, bytes.Equal(data, got.Bytes()), "the output has %d bytes of %d, or other ones", got.Len(), len(data))
		assert.Equal(t, "the end\n", string(res.Stderr))
		assert.Equal(t, 7, res.ExitCode)
		assert.Equal(t, "ran\n", contents(t, sb, "count"))
		assert.Contains(t, f.replicas[0].logged()+f.replicas[1].logged(), `"script":"echo ran`)

		// A replica that is asked to stop takes nothing with it either.
		leaving := f.wired.Load()
		require.NoError(t, leaving.cmd.Process.Signal(syscall.SIGTERM))
		require.NoError(t, leaving.cmd.Wait())
		assert.Equal(t, "ran\n", contents(t, sb, "count"))
		leaving.start()
		require.NoError(t, sb.Close())
		await(t, "its end", func() bool { return len(f.onBackend()) == 0 })
	})
}

func TestNamesAndKeysHoldAcrossReplicas(t *testing.T) {
	onEverySite(t, func(t *testing.T, at site) {
		f := startFleet(t, at)
		a, b := f.replicas[0], f.replicas[1]
		race := func(target, key string, bodies ...string) (statuses []int, replies []string) {
			statuses, replies = make([]int, len(bodies)), make([]string, len(bodies))
			var wg sync.WaitGroup
			for i, body := range bodies {
				wg.Go(func() {
					var err error
					statuses[i], replies[i], err = f.replicas[i%2].try(target, body, key)
					assert.NoError(t, err)
				})
			}
			wg.Wait()
			return statuses, replies
		}
		statuses, _ := race("POST "+boxes, "", `{"name":"one"}`, `{"name":"one"}`)
		assert.ElementsMatch(t, []int{201, 409}, statuses)
		await(t, "the loser's end", func() bool { return len(f.onBackend()) == 1 })
		b.ask(409, "POST "+boxes, `{"name":"one","keep":true}`, "")

		const script = `{"script":"echo ran >>count; sleep 0.3; cat count"}`
		statuses, replies := race("POST "+boxes+"/one/exec", "k", script, script, script, script)
		assert.Equal(t, []int{200, 200, 200, 200}, statuses)
		for _, reply := range replies {
			assert.Equal(t, replies[0], reply)
		}
		for _, d := range f.replicas {
			d.ask(422, "POST "+boxes+"/one/exec", `{"script":"true"}`, "k")
			assert.Equal(t, "ran\n", d.ask(200, "GET "+boxes+"/one/files?path=count", "", ""))
		}

		// What one deletes, the other has forgotten; what one withdraws, the other does not run.
		b.ask(204, "DELETE "+boxes+"/one", "", "")
		a.ask(404, "GET "+boxes+"/one/files?path=count", "", "")
		a.ask(404, "DELETE "+boxes+"/late?created=late", "", "")
		assert.Contains(t, b.ask(409, "POST "+boxes, `{"name":"late"}`, "late"), "withdrawn")

		// A deadline holds though every replica has gone, and so do the keys.
		made := a.ask(201, "POST "+boxes, `{"ttl":"2s"}`, "brief")
		assert.Equal(t, made, b.ask(201, "POST "+boxes, `{"ttl":"2s"}`, "brief"))
		a.kill()
		b.kill()
		var brief httpapi.Sandbox
		require.NoError(t, json.Unmarshal([]byte(made), &brief))
		await(t, "its end", func() bool {
			return !slices.ContainsFunc(f.onBackend(), func(info sandbox.Info) bool { return info.State != sandbox.StateStopped })
		})
		a.start()
		b.start()
		b.ask(404, "POST "+boxes+"/"+brief.Name+"/exec", `{"script":"true"}`, "")
		await(t, "its deletion", func() bool { return len(f.onBackend()) == 0 })
	})
}

func TestOneOfTwoKeptSandboxesGetsTheName(t *testing.T) {
	t.Parallel()
	f := startFleet(t, localSite)
	statuses := make([]int, len(f.replicas))
	var wg sync.WaitGroup
	for i, d := range f.replicas {
		wg.Go(func() { statuses[i], _, _ = d.try("POST "+boxes, `{"name":"one","keep":true}`, "") })
	}
	wg.Wait()
	assert.ElementsMatch(t, []int{201, 409}, statuses)
	assert.Len(t, f.onBackend(), 1)
	f.replicas[0].ask(200, "POST "+boxes+"/one/exec", `{"script":"echo ran >count"}`, "")
	assert.Equal(t, "ran\n", f.replicas[1].ask(200, "GET "+boxes+"/one/files?path=count", "", ""))
}

func TestThePoolsOfReplicas(t *testing.T) {
	onEverySite(t, func(t *testing.T, at site) {
		f := startFleet(t, at, "--pool", "1")
		a, b := f.replicas[0], f.replicas[1]
		a.awaitMetric("pool_warm 1")
		b.awaitMetric("pool_warm 1")
		assert.JSONEq(t, `{"sandboxes":[]}`, a.ask(200, "GET "+boxes, "", ""))

		// More callers than warm sandboxes: each gets its own, as it asked for it.
		const callers = 3
		var wg sync.WaitGroup
		for i := range callers {
			wg.Go(func() {
				status, reply, err := f.replicas[i%2].try("POST "+boxes, fmt.Sprintf(`{"name":"n%[1]d","labels":{"i":"%[1]d"},"env":{"I":"%[1]d"}}`, i), "")
				assert.NoError(t, err)
				assert.Equal(t, 201, status, reply)
				_, _, err = f.replicas[(i+1)%2].try(fmt.Sprintf("POST %s/n%d/exec", boxes, i), `{"script":"echo $I >>mine"}`, "")
				assert.NoError(t, err)
			})
		}
		wg.Wait()
		for i := range callers {
			assert.Equal(t, fmt.Sprintln(i), b.ask(200, fmt.Sprintf("GET %s/n%d/files?path=mine", boxes, i), "", ""))
			assert.Contains(t, a.ask(200, fmt.Sprintf("GET %s/n%d", boxes, i), "", ""), fmt.Sprintf(`"labels":{"i":"%d"}`, i))
		}
		for _, d := range f.replicas {
			assert.Contains(t, d.ask(200, "GET /metrics", "", ""), `sandboxd_pool_claims_total{outcome="warm"}`)
			d.awaitMetric("pool_warm 1")
		}
		require.Len(t, f.onBackend(), callers+2)

		// A request that dies with its replica is not run again, and the dead one's pool is swept.
		const script = `{"script":"echo ran >>count; sleep 600"}`
		wg.Go(func() { _, _, _ = a.try("POST "+boxes+"/n0/exec", script, "doomed") })
		await(t, "the command", func() bool {
			status, _, _ := b.try("GET "+boxes+"/n0/files?path=count", "", "")
			return status == 200
		})
		a.kill()
		wg.Wait()
		_, reply, err := b.try("POST "+boxes+"/n0/exec", script, "doomed")
		require.NoError(t, err)
		assert.Contains(t, reply, `"code":"lost"`)
		assert.Equal(t, "ran\n", b.ask(200, "GET "+boxes+"/n0/files?path=count", "", ""))
		a.flags = append(a.flags, "--pool", "0")
		a.start()
		await(t, "the sweep", func() bool { return len(f.onBackend()) == callers+1 })
		assert.Equal(t, "2\n", a.ask(200, "GET "+boxes+"/n2/files?path=mine", "", ""))
	})
}

func TestARelayKeepsTheRules(t *testing.T) {
	t.Parallel()
	f := startFleet(t, localSite, "--max-commands", "1")
	d := f.replicas[0]
	via := startProxy(t, d.url(), once("", "", fault{}))
	p := connect(t, remote.Options{URL: via.url, Grace: 2 * time.Second})
	sb := create(t, p, sandbox.Spec{Name: "owned"})

	// A request of several frames is logged too, and counts.
	var started atomic.Bool
	stdin, feed := io.Pipe()
	done := make(chan error, 1)
	go func() {
		env := map[string]string{}
		for _, name := range []string{"A", "B", "C", "D"} {
			env[name] = strings.Repeat("x", 100<<10)
		}
		_, err := sb.Run(t.Context(), sandbox.Cmd{Script: "cat; exit 3", Env: env, Stdin: stdin, Started: func(sandbox.ProcessInfo) { started.Store(true) }})
		done <- err
	}()
	await(t, "its start", started.Load)
	_, err := sb.Run(t.Context(), sandbox.Cmd{Script: "touch second"})
	require.ErrorIs(t, err, sandbox.ErrNoCapacity)
	_, err = sb.Driver().Detach(t.Context(), sandbox.Cmd{Script: "touch third"})
	require.ErrorIs(t, err, sandbox.ErrNoCapacity)
	feed.Close()
	require.NoError(t, <-done)
	assert.Empty(t, output(t, sb, "ls"))
	assert.Regexp(t, `"msg":"run".*"script":"cat; exit 3"(.*\n)+.*"msg":"exit".*"code":3`, d.logged())

	// The guest's own ports are not for tenants.
	for _, port := range []int{-1, -2} {
		_, err = sb.Driver().Dial(t.Context(), port)
		require.ErrorIs(t, err, fs.ErrInvalid)
	}

	// An open connection is no activity, and an owner that is gone takes its sandbox along.
	create(t, connect(t, remote.Options{URL: d.url()}), sandbox.Spec{Name: "idle", IdleTimeout: time.Second})
	via.mu.Lock()
	via.choose = func(*http.Request) fault { return fault{refuse: true} }
	via.mu.Unlock()
	via.cut()
	await(t, "both to end", func() bool {
		f.replicas[1].ask(200, "POST /v1/prune", "", "")
		return len(f.onBackend()) == 0
	})
	via.mu.Lock()
	via.choose = once("", "", fault{})
	via.mu.Unlock()
}

func TestThePoolOfOneDaemon(t *testing.T) {
	t.Parallel()
	d := startDaemon(t, "--pool", "1")
	p := connect(t, remote.Options{URL: d.url()})
	d.awaitMetric("pool_warm 1")
	sb := create(t, p, sandbox.Spec{Name: "warm", Env: map[string]string{"A": "b"}, Labels: map[string]string{"c": "d"}, TTL: time.Hour})
	assert.Equal(t, "b\n", output(t, sb, "echo $A"))
	list, err := p.List(t.Context())
	require.NoError(t, err)
	require.Len(t, list, 1)
	for _, info := range []sandbox.Info{sb.Info(), list[0]} {
		assert.Equal(t, map[string]string{"c": "d"}, info.Labels)
		assert.WithinDuration(t, time.Now().Add(time.Hour), info.Expires, patience)
	}
	for _, keep := range []bool{false, true} {
		_, err = p.Create(t.Context(), sandbox.Spec{Name: "warm", Keep: keep})
		require.ErrorIs(t, err, fs.ErrExist)
	}
	require.NoError(t, sb.Close())

	// What asks for more than the pool has is made as it asks.
	d.awaitMetric("pool_warm 1")
	assert.Equal(t, "/src\n", output(t, create(t, p, sandbox.Spec{Name: "warm", Workspace: "/src"}), "pwd"))
	d.awaitMetric(`pool_claims_total{outcome="warm"} 1`)
}
