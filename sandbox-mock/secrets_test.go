package replay

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/mock"
)

func TestSecretsAreLeftOutAndMayChange(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		// No other text in the recording has these letters side by side.
		secret := func(letters, label string) string {
			return rapid.StringMatching("["+letters+`]{4}"[`+letters+`'"$é]{0,20}[`+letters+"]").Draw(r, label)
		}
		token, key := secret("QJ", "token"), secret("XZ", "key")
		split := rapid.IntRange(0, len(token)).Draw(r, "split")
		encoded := func(key string) string { return base64.StdEncoding.EncodeToString([]byte(key + "\n")) }
		m := mock.New(t)
		m.OnPrefix("login").Stdout("as " + token[:split]).Stderr("warning\n").Stdout(token[split:] + " " + key + " " + encoded(key))
		m.On("fail").Fail(fmt.Errorf("refused %q", token))

		run := func(token, key string) func(*sandbox.Provider) {
			return func(p *sandbox.Provider) {
				ctx := t.Context()
				mount := sandbox.Mount{Kind: sandbox.MountSecret, Target: "/run/key", Data: []byte(key + "\n")}
				sb := create(t, p, sandbox.Spec{Name: "kept", Keep: true, Mounts: []sandbox.Mount{mount}, Labels: map[string]string{key: key}})
				assert.Equal(r, map[string]string{key: key}, sb.Info().Labels)
				require.NoError(r, sb.WriteFile(ctx, "netrc", []byte("password "+token+"\n"), 0), "before the variable is named")
				res, err := sb.Run(ctx, sandbox.Cmd{Args: []string{"login", token}, Env: map[string]string{"TOKEN": token}})
				require.NoError(r, err)
				assert.Equal(r, "as "+token+" "+key+" "+encoded(key), string(res.Stdout))
				_, err = sb.Run(ctx, sandbox.Cmd{Script: "fail"})
				assert.ErrorContains(r, err, fmt.Sprintf("refused %q", token))
				var archive bytes.Buffer
				require.NoError(r, sb.ReadTar(ctx, ".", &archive))
				assert.Contains(r, archive.String(), "password "+token+"\n")
				_, err = p.Open(ctx, "kept", mount)
				require.NoError(r, err)
			}
		}
		recording := record(t, m, patient, run(token, key))
		assert.NotRegexp(r, "[QJXZ]{2}", recording)
		assert.NotContains(r, recording, encoded(key))
		require.NoError(r, play(t, recording, patient, run(secret("KV", "other token"), secret("WY", "other key"))))
	})
}

func TestPiecesOfASecretAreLeftOut(t *testing.T) {
	const key = "first-QQ-line-QQ\nsecond-QQ-line-QQ\n"
	m := mock.New(t)
	m.On("terminal").Stdout(strings.ReplaceAll(key, "\n", "\r\n"))
	opts := Options{Secrets: map[string]string{"my key": key}}
	run := func(p *sandbox.Provider) {
		sb := create(t, p, sandbox.Spec{})
		require.NoError(t, sb.WriteFile(t.Context(), "key", []byte(key), 0))
		var whole bytes.Buffer
		require.NoError(t, sb.ReadRange(t.Context(), "key", 0, 11, &whole))
		require.NoError(t, sb.ReadRange(t.Context(), "key", 11, -1, &whole))
		assert.Equal(t, key, whole.String())
		res, err := sb.Run(t.Context(), sandbox.Cmd{Script: "terminal"})
		require.NoError(t, err)
		assert.Equal(t, strings.ReplaceAll(key, "\n", "\r\n"), string(res.Stdout))
	}
	recording := record(t, m, opts, run)
	assert.NotContains(t, recording, "QQ")
	assert.NoError(t, play(t, recording, opts, run))
}

func TestPublicVariablesAreComparedAndDiffsHoldNoSecret(t *testing.T) {
	opts := Options{Public: []string{"MODE"}}
	run := func(mode, token string) func(*sandbox.Provider) {
		return func(p *sandbox.Provider) {
			cmd := sandbox.Cmd{Script: "use " + token, Env: map[string]string{"MODE": mode, "TOKEN": token}}
			_, _ = create(t, p, sandbox.Spec{}).Run(t.Context(), cmd)
		}
	}
	recording := record(t, anything(t), opts, run("debug", "canary-1"))
	require.NoError(t, play(t, recording, opts, run("debug", "canary-22")))
	err := play(t, recording, opts, run("release", "canary-22"))
	require.ErrorContains(t, err, "- > Env.MODE \"debug\"\n+ > Env.MODE \"release\"")
	assert.NotContains(t, err.Error(), "canary")
}

func TestASecretThatIsAnsweredBeforeItIsNamed(t *testing.T) {
	m := mock.New(t)
	m.On("issue").Stdout("canary-token")
	m.On("use")
	run := func(token func(issued []byte) string) func(*sandbox.Provider) {
		return func(p *sandbox.Provider) {
			sb := create(t, p, sandbox.Spec{})
			res, err := sb.Run(t.Context(), sandbox.Cmd{Script: "issue"})
			require.NoError(t, err)
			_, _ = sb.Run(t.Context(), sandbox.Cmd{Script: "use", Env: map[string]string{"TOKEN": token(res.Stdout)}})
		}
	}
	passOn := run(func(issued []byte) string { return string(issued) })
	recording := record(t, m, patient, passOn)
	assert.NotContains(t, recording, "canary")
	assert.NoError(t, play(t, recording, patient, passOn))
	assert.ErrorContains(t, play(t, recording, patient, run(func([]byte) string { return "canary-token" })), "put it in Options.Secrets")
}

func TestAnAnswerThatAValueIsLaterMadeFrom(t *testing.T) {
	m := mock.New(t)
	m.On("flags").Stdout("-O2 -Wall -Werror")
	m.On("make")
	run := func(p *sandbox.Provider) {
		sb := create(t, p, sandbox.Spec{})
		res, err := sb.Run(t.Context(), sandbox.Cmd{Script: "flags"})
		require.NoError(t, err)
		assert.Equal(t, "-O2 -Wall -Werror", string(res.Stdout))
		_, err = sb.Run(t.Context(), sandbox.Cmd{Script: "make", Env: map[string]string{"CFLAGS": "-g " + string(res.Stdout)}})
		assert.NoError(t, err)
	}
	assert.NoError(t, play(t, record(t, m, patient, run), patient, run))
}

func TestStdoutAmidTheShellsStateSplitsNoSecret(t *testing.T) {
	const mark = "\x1e0123456789abcdef"
	state := mark + "qx=QQQQ-\n" + mark + "qJJJJ\n" + mark + ".bash\n"
	for cut := 1; cut < len(state); cut++ {
		e := &entry{request: []field{{key: shellKey}}, output: []field{
			{key: keyStderr, text: state[:cut]}, {key: keyStdout, text: "job"}, {key: keyStderr, text: state[cut:]},
		}}
		newScrubber(Options{Secrets: map[string]string{"TOKEN": "QQQQ-JJJJ"}}).scrubEntry(e)
		assert.NotRegexp(t, "QQ|JJ", string(encode([]*entry{e})), cut)
	}
}
