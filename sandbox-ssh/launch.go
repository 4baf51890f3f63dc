package ssh

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

const (
	// tries is one attempt and two more.
	tries = 3
	// maxNoise bounds what a login may print before our first line.
	maxNoise = 16 << 20
	// profileWait bounds how long it may take to get there.
	profileWait = time.Minute
)

var errInterrupted = errors.New("the connection was lost")

// A launcher runs the guest program on the server, and first sends it if need be.
type launcher struct {
	conns    *pool
	patience time.Duration
	// cpu is the server's, once it has been seen to lack the guest.
	cpu atomic.Pointer[string]
	// installing is a lock that a context can give up on, and installs counts its successes.
	installing chan struct{}
	installs   atomic.Int64
}

func newLauncher(conns *pool) *launcher {
	return &launcher{conns: conns, patience: profileWait, installing: make(chan struct{}, 1)}
}

func (l *launcher) command() string {
	cpus := []string{"x86_64", "aarch64"}
	if cpu := l.cpu.Load(); cpu != nil {
		cpus = append(cpus, *cpu)
	}
	guests := map[string]string{}
	for _, cpu := range cpus {
		if guest, err := spawn.Guest(cpu); err == nil { // or else install says why not
			guests[cpu] = guest.FileName()
		}
	}
	return runCommand(guests)
}

// launch is a [spawn.Machine]'s Launch. Until it returns, the keeper has been
// asked for nothing, so any step can be tried again.
func (l *launcher) launch(ctx context.Context) (io.ReadWriteCloser, error) {
	for try := 1; ; try++ {
		installs := l.installs.Load()
		s, err := l.conns.start(ctx, l.command())
		if err != nil {
			return nil, err
		}
		// A profile that starts another shell, or asks a question, waits for ever.
		timer := time.AfterFunc(l.patience, func() { s.Close() })
		words, err := l.hear(ctx, s)
		if !timer.Stop() && ctx.Err() == nil {
			err = driver.Errorf(driver.ErrUnavailable, "the login on %s has not run our command after %v: check that its profile reads no input and starts no other shell", l.conns.name, l.patience)
		}
		if err == nil && words[0] == "run" {
			return &keeper{stream: s, launcher: l, cpu: words[1], installs: installs}, nil
		}
		s.Close()
		switch {
		case errors.Is(err, errInterrupted) && try < tries:
		case err != nil:
			return nil, err
		case words[2] != "Linux":
			return nil, driver.Errorf(errors.ErrUnsupported, "%s runs %q, and sandboxes need Linux: use a Linux machine", l.conns.name, words[2])
		case try == tries:
			return nil, driver.Errorf(driver.ErrUnavailable, "the guest program keeps vanishing from %s: check what clears ~/.cache/sandseam there", l.conns.name)
		default:
			if _, err := l.install(ctx, words[1], installs); err != nil {
				return nil, err
			}
		}
	}
}

// hear returns the words of a script's next line, padded to three.
func (l *launcher) hear(ctx context.Context, s *stream) ([]string, error) {
	stop := context.AfterFunc(ctx, func() { s.Close() })
	var noise tail
	var words []string
	var err error
	for total := 0; words == nil && total < maxNoise && (err == nil || errors.Is(err, bufio.ErrBufferFull)); {
		var line []byte
		line, err = s.ReadSlice('\n')
		if rest, ours := bytes.CutPrefix(line, []byte(marker+" ")); ours && err == nil {
			words = append(strings.Fields(string(rest)), "", "", "")
		} else {
			n, _ := noise.Write(line)
			total += n
		}
	}
	switch {
	case !stop():
		return nil, ctx.Err()
	case words != nil:
		return words, nil
	case errors.Is(err, io.EOF) && !s.finished() && s.stderr.quote("") == "":
		return nil, driver.Errorf(driver.ErrUnavailable, "cannot start the guest program on %s: %w: try again", l.conns.name, errInterrupted)
	}
	return nil, driver.Errorf(errors.ErrUnsupported, "the account on %s did not run our command%s%s: it needs a login shell that can start /bin/sh, and no forced command",
		l.conns.name, noise.quote(", and printed "), s.stderr.quote(", and complained "))
}

// install makes sure that the guest is there and intact, unless another call
// has since there were that many installs. It reports whether anything was sent.
func (l *launcher) install(ctx context.Context, cpu string, installs int64) (sent bool, err error) {
	// The name goes into a path here and a script there.
	if cpu == "" || strings.Trim(cpu, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
		return false, driver.Errorf(errors.ErrUnsupported, "%s calls its CPU %q: check that uname -m works there", l.conns.name, cpu)
	}
	guest, err := spawn.Guest(cpu)
	if err != nil {
		return false, err
	}
	l.cpu.Store(&cpu)
	select {
	case <-ctx.Done():
		return false, ctx.Err()
	case l.installing <- struct{}{}:
		defer func() { <-l.installing }()
	}
	if l.installs.Load() != installs {
		return true, nil
	}
	for try, skip := 1, 0; ; try++ {
		words, said, err := l.send(ctx, guest, skip)
		if err != nil && (try == tries || !errors.Is(err, errInterrupted)) {
			return false, err
		} else if err != nil {
			continue
		}
		switch words[0] {
		case "intact":
			return false, nil
		case "installed":
			l.installs.Add(1)
			return true, nil
		case "full":
			if skip, _ = strconv.Atoi(words[1]); try == tries || skip < 1 || skip >= len(cacheDirs) {
				return false, driver.Errorf(driver.ErrNoCapacity, "there is no room for the guest program on %s%s: free some in ~/.cache there", l.conns.name, said)
			}
		case "damaged":
			if try == tries {
				return false, driver.Errorf(driver.ErrUnavailable, "the guest program failed its SHA-256 check on %s, %d times%s: check the disk there, and that it has sha256sum", l.conns.name, tries, said)
			}
		default:
			return false, driver.Errorf(errors.ErrUnsupported, "%s has no place for the guest program%s: one of ~/.cache, /var/tmp, /tmp and /dev/shm must be writable and not noexec", l.conns.name, said)
		}
	}
}

// send returns the last line of the installing script, and its complaints.
func (l *launcher) send(ctx context.Context, guest *spawn.Binary, skip int) (words []string, said string, err error) {
	program, err := guest.Bytes()
	if err != nil {
		return nil, "", err
	}
	s, err := l.conns.start(ctx, installCommand(guest, skip))
	if err != nil {
		return nil, "", err
	}
	defer s.Close()
	if words, err = l.hear(ctx, s); err == nil && words[0] == "send" {
		go func() {
			_, _ = s.Write(program) // the script says what became of it
			_ = s.CloseWrite()
		}()
		words, err = l.hear(ctx, s)
	}
	if err == nil {
		s.await() // for all of its stderr
	}
	return words, s.stderr.quote(": it said "), err
}

// A keeper is the stream to the guest program.
type keeper struct {
	*stream
	launcher *launcher
	cpu      string
	installs int64
	answered bool
}

// Read explains a program that ends without a word. Hashing the cached copy at
// each start would cost more than the start, so this is when it is checked.
func (k *keeper) Read(p []byte) (int, error) {
	n, err := k.stream.Read(p)
	silent := !k.answered && errors.Is(err, io.EOF)
	if k.answered = true; !silent {
		return n, err
	}
	if !k.finished() {
		return 0, errInterrupted
	}
	if sent, _ := k.launcher.install(k.life, k.cpu, k.installs); sent {
		return 0, errors.New("its cached copy was damaged, and has been replaced: try again")
	}
	return 0, fmt.Errorf("it ended%s", k.stderr.quote(", and said "))
}
