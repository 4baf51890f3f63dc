package main

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"path/filepath"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/seed"
)

// The far link has a round trip of 50 ms, and carries 100 Mbit a second each way.
const (
	roundTrip = 50 * time.Millisecond
	linkRate  = 100e6 / 8
)

func onLink(bytes int) time.Duration {
	return time.Duration(float64(bytes) / linkRate * float64(time.Second))
}

// farLink listens on loopback, and passes connections to address as that link would.
func farLink(address string) (net.Listener, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			near, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer near.Close()
				if far, err := net.Dial("tcp", address); err == nil {
					var wg sync.WaitGroup
					wg.Go(func() { delay(far, near) })
					wg.Go(func() { delay(near, far) })
					wg.Wait()
				}
			}()
		}
	}()
	return l, nil
}

func delay(to, from net.Conn) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 1024)
	go func() {
		defer close(packets)
		var free time.Time
		for buf := make([]byte, 32<<10); ; {
			n, err := from.Read(buf)
			if err != nil {
				return
			}
			free = time.Now().Add(max(time.Until(free), 0) + onLink(n))
			packets <- packet{bytes.Clone(buf[:n]), free.Add(roundTrip / 2)}
		}
	}()
	defer to.Close()
	for p := range packets {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.data) // the other direction sees the end
	}
}

var farRows = []string{"far, true", "far, write 4 KiB", "far, read 4 KiB", "far, write 32 MiB", "far, read 32 MiB", "far, seed 10,000 files"}

// far compares calls over the far link with what the link itself takes.
func (b *bench) far(ctx context.Context, group string, p *sandbox.Provider) error {
	sb, err := p.Create(ctx, sandbox.Spec{})
	if err != nil {
		return err
	}
	defer sb.Close()
	dir := filepath.Join(b.dir, group+"-far")
	if err := makeTree(dir, 500); err != nil {
		return err
	}
	treeBytes := 0
	for i := range treeFiles {
		treeBytes += treeFileSize(i)
	}
	small, large := noise(smallFile), noise(32<<20)
	write := func(name string, data []byte) job {
		return timed(func() error { return sb.WriteFile(ctx, name, data, 0o644) })
	}
	read := func(name string, size int) job {
		return counted(size, func(w *counter) error { return sb.ReadTo(ctx, name, w) })
	}
	if _, err := medians([]job{write("small", small), write("large", large)}, 0); err != nil {
		return err
	}
	copies := 0
	for i, r := range []struct {
		ours          job
		bytes, rounds int
	}{
		{timed(func() error { return run(ctx, sb, sandbox.Cmd{Args: []string{"true"}}) }), 0, 10},
		{write("small", small), smallFile, 10},
		{read("small", smallFile), smallFile, 10},
		{write("large", large), len(large), 1},
		{read("large", len(large)), len(large), 1},
		{timed(func() error {
			copies++
			return seed.Dir(ctx, sb, dir, seed.DirOptions{Into: fmt.Sprint("copy", copies)})
		}), treeBytes, 1},
	} {
		least := func() (time.Duration, error) { return roundTrip + onLink(r.bytes), nil }
		if err := b.measure(row{group + "/" + farRows[i], r.rounds, r.ours, []baseline{{"the link's own time", least, 1 / 1.25}}}); err != nil {
			return err
		}
	}
	return nil
}
