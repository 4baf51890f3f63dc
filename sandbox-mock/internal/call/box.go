package call

import (
	"context"
	"io"
	"net"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// box embeds no driver, so a method added to the interface cannot slip past the handler.
type box struct {
	endpoint
	info driver.Info
	next driver.Sandbox
}

func (b *box) Info() driver.Info { return b.info }

// writer passes writes to a call's Out as T.
type writer[T ~[]byte] struct{ call *Call }

func (w writer[T]) Write(p []byte) (int, error) {
	if err := w.call.Out(T(p)); err != nil {
		return 0, err
	}
	return len(p), nil
}

type fileWriter struct{ writer[Data] }

func (w fileWriter) Expect(size int64) error { return w.call.Out(Size(size)) }

func write(w io.Writer, p []byte) error {
	if w == nil {
		return nil
	}
	n, err := w.Write(p)
	if err == nil && n < len(p) {
		return io.ErrShortWrite
	}
	return err
}

func (b *box) Run(ctx context.Context, cmd driver.Cmd) (driver.Exit, error) {
	c := &Call{Op: "Run", Request: cmd, In: cmd.Stdin, Out: func(v any) error {
		switch v := v.(type) {
		case Stdout:
			return write(cmd.Stdout, v)
		case Stderr:
			return write(cmd.Stderr, v)
		case driver.ProcessInfo:
			if cmd.Started != nil {
				cmd.Started(v)
			}
		}
		return nil
	}}
	exit := driver.Exit{ExitCode: -1}
	c.Result = &exit
	err := b.do(ctx, c, func(ctx context.Context) (err error) {
		next := cmd
		next.Stdin, next.Stdout, next.Stderr = c.In, writer[Stdout]{c}, writer[Stderr]{c}
		if cmd.Started != nil {
			next.Started = func(info driver.ProcessInfo) { _ = c.Out(info) }
		}
		exit, err = b.next.Run(ctx, next)
		return err
	})
	return exit, err
}

// only passes to fn the output that has its type.
func only[T any](fn func(T) error) func(any) error {
	return func(v any) error {
		if v, ok := v.(T); ok {
			return fn(v)
		}
		return nil
	}
}

func (b *box) Attach(ctx context.Context, req driver.AttachRequest, fn func(driver.Chunk) error) (driver.ProcessInfo, error) {
	c := &Call{Op: "Attach", Request: req, Out: only(fn)}
	return b.get(ctx, c, func(ctx context.Context) (driver.ProcessInfo, error) {
		return b.next.Attach(ctx, req, func(chunk driver.Chunk) error { return c.Out(chunk) })
	})
}

func (b *box) Watch(ctx context.Context, req driver.WatchRequest, fn func(driver.Event) error) error {
	c := &Call{Op: "Watch", Request: req, Out: only(fn)}
	return b.do(ctx, c, func(ctx context.Context) error {
		return b.next.Watch(ctx, req, func(e driver.Event) error { return c.Out(e) })
	})
}

func (b *box) ReadFile(ctx context.Context, req driver.ReadRequest, w io.Writer) error {
	c := &Call{Op: "ReadFile", Request: req, Out: func(v any) error {
		switch v := v.(type) {
		case Data:
			return write(w, v)
		case Size:
			if hinter, ok := w.(driver.SizeHinter); ok {
				return hinter.Expect(int64(v))
			}
		}
		return nil
	}}
	return b.do(ctx, c, func(ctx context.Context) error { return b.next.ReadFile(ctx, req, fileWriter{writer[Data]{c}}) })
}

func (b *box) ReadTree(ctx context.Context, dir driver.Path, visit tree.Visitor) error {
	c := &Call{Op: "ReadTree", Request: dir, Out: only(func(f File) error { return visit(f.Entry, f.Content) })}
	return b.do(ctx, c, func(ctx context.Context) error {
		return b.next.ReadTree(ctx, dir, func(e tree.Entry, content io.Reader) error { return c.Out(File{e, content}) })
	})
}

func (b *box) Scan(ctx context.Context, req driver.ScanRequest, visit tree.Visitor) error {
	c := &Call{Op: "Scan", Request: req, Out: only(func(f File) error { return visit(f.Entry, f.Content) })}
	return b.do(ctx, c, func(ctx context.Context) error {
		return b.next.Scan(ctx, req, func(e tree.Entry, content io.Reader) error { return c.Out(File{e, content}) })
	})
}

func (b *box) WriteTree(ctx context.Context, req driver.TreeRequest, src tree.Source) error {
	c := &Call{Op: "WriteTree", Request: req, Tree: src}
	return b.do(ctx, c, func(ctx context.Context) error { return b.next.WriteTree(ctx, req, c.Tree) })
}

func (b *box) WriteFile(ctx context.Context, req driver.WriteRequest, r io.Reader) error {
	c := &Call{Op: "WriteFile", Request: req, In: r}
	return b.do(ctx, c, func(ctx context.Context) error { return b.next.WriteFile(ctx, req, c.In) })
}

func (b *box) Input(ctx context.Context, req driver.InputRequest, r io.Reader) error {
	c := &Call{Op: "Input", Request: req, In: r}
	return b.do(ctx, c, func(ctx context.Context) error { return b.next.Input(ctx, req, c.In) })
}

func (b *box) Detach(ctx context.Context, cmd driver.Cmd) (driver.ProcessInfo, error) {
	return b.get(ctx, &Call{Op: "Detach", Request: cmd}, func(ctx context.Context) (driver.ProcessInfo, error) {
		return b.next.Detach(ctx, cmd)
	})
}

func (b *box) Processes(ctx context.Context) ([]driver.ProcessInfo, error) {
	return b.get(ctx, &Call{Op: "Processes"}, func(ctx context.Context) ([]driver.ProcessInfo, error) {
		return b.next.Processes(ctx)
	})
}

func (b *box) Control(ctx context.Context, req driver.Control) (driver.ProcessInfo, error) {
	return b.get(ctx, &Call{Op: "Control", Request: req}, func(ctx context.Context) (driver.ProcessInfo, error) {
		return b.next.Control(ctx, req)
	})
}

func (b *box) Sweep(ctx context.Context, req driver.SweepRequest) (driver.PruneReport, error) {
	return b.get(ctx, &Call{Op: "Sweep", Request: req}, func(ctx context.Context) (driver.PruneReport, error) {
		return b.next.Sweep(ctx, req)
	})
}

func (b *box) Stat(ctx context.Context, req driver.StatRequest) (driver.FileInfo, error) {
	return b.get(ctx, &Call{Op: "Stat", Request: req}, func(ctx context.Context) (driver.FileInfo, error) {
		return b.next.Stat(ctx, req)
	})
}

func (b *box) ReadDir(ctx context.Context, dir driver.Path) ([]driver.FileInfo, error) {
	return b.get(ctx, &Call{Op: "ReadDir", Request: dir}, func(ctx context.Context) ([]driver.FileInfo, error) {
		return b.next.ReadDir(ctx, dir)
	})
}

func (b *box) Glob(ctx context.Context, req driver.GlobRequest) (driver.GlobResult, error) {
	return b.get(ctx, &Call{Op: "Glob", Request: req}, func(ctx context.Context) (driver.GlobResult, error) {
		return b.next.Glob(ctx, req)
	})
}

func (b *box) Grep(ctx context.Context, req driver.GrepRequest) (driver.GrepResult, error) {
	return b.get(ctx, &Call{Op: "Grep", Request: req}, func(ctx context.Context) (driver.GrepResult, error) {
		return b.next.Grep(ctx, req)
	})
}

func (b *box) Dial(ctx context.Context, port int) (net.Conn, error) {
	return b.get(ctx, &Call{Op: "Dial", Request: port}, func(ctx context.Context) (net.Conn, error) {
		return b.next.Dial(ctx, port)
	})
}

func (b *box) Listen(ctx context.Context, port int) (net.Listener, error) {
	return b.get(ctx, &Call{Op: "Listen", Request: port}, func(ctx context.Context) (net.Listener, error) {
		return b.next.Listen(ctx, port)
	})
}

func (b *box) Stats(ctx context.Context) (driver.Stats, error) {
	return b.get(ctx, &Call{Op: "Stats"}, func(ctx context.Context) (driver.Stats, error) {
		return b.next.Stats(ctx)
	})
}

func (b *box) Change(ctx context.Context, req driver.Change) error {
	return b.do(ctx, &Call{Op: "Change", Request: req}, func(ctx context.Context) error { return b.next.Change(ctx, req) })
}

func (b *box) Pause(ctx context.Context) error {
	return b.do(ctx, &Call{Op: "Pause"}, func(ctx context.Context) error { return b.next.Pause(ctx) })
}

func (b *box) Resume(ctx context.Context) error {
	return b.do(ctx, &Call{Op: "Resume"}, func(ctx context.Context) error { return b.next.Resume(ctx) })
}

func (b *box) Destroy(ctx context.Context) error {
	return b.do(ctx, &Call{Op: "Destroy"}, func(ctx context.Context) error { return b.next.Destroy(ctx) })
}

func (b *box) Close() error {
	return b.do(context.Background(), &Call{Op: "Close"}, func(context.Context) error { return b.next.Close() })
}
