//go:build linux

package files

import "io"

// A gate lets a few goroutines in at a time.
type gate chan struct{}

func (g gate) inside(fn func() error) error {
	g <- struct{}{}
	defer func() { <-g }()
	return fn()
}

// outside lets a goroutine that is inside make way while it waits for its client.
func (g gate) outside(fn func() error) error {
	<-g
	defer func() { g <- struct{}{} }()
	return fn()
}

// A gatedReader does each Read inside or outside a gate.
type gatedReader struct {
	side func(func() error) error
	r    io.Reader
}

func (g gatedReader) Read(p []byte) (n int, err error) {
	err = g.side(func() error {
		n, err = g.r.Read(p)
		return err
	})
	return n, err
}

type gatedWriter struct {
	gate gate
	w    io.Writer
}

func (g gatedWriter) Write(p []byte) (n int, err error) {
	err = g.gate.inside(func() error {
		n, err = g.w.Write(p)
		return err
	})
	return n, err
}

// receive copies what a client sends to a file, for a goroutine that is inside.
func (g gate) receive(file io.Writer, client io.Reader) error {
	return g.outside(func() error {
		_, err := io.Copy(gatedWriter{g, file}, client)
		return err
	})
}
