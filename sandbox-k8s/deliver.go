package k8s

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

// receive says which sandbox and CPU it is, unpacks an archive of a given
// length, and lets the Pod go on. A signal that comes before the trap is lost.
const receive = `echo "$SANDSEAM_ID $(uname -m)" && read -r size && head -c "$size" | tar -xpf - -C /in && echo done && while kill -USR1 1; do sleep 1; done`

// deliverWait is as long as the Pod waits.
const deliverWait = 2 * time.Minute

// deliver puts the guest and the secrets into the Pod's volumes. They travel in
// the stream, so the cluster stores neither. With first, a claim also gets the
// sandbox's variables.
func (b *box) deliver(ctx context.Context, mounts []driver.Mount, first bool) error {
	limited, cancel := context.WithTimeout(ctx, deliverWait)
	defer cancel()
	conn, err := b.enter(limited, guestContainer, "sh", "-c", receive)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(limited, func() { conn.Close() })()
	failed := func(err error) error {
		return cmp.Or(ctx.Err(), driver.Errorf(driver.ErrUnavailable, "cannot put the guest into the Pod: %s", err.Error()))
	}
	lines := bufio.NewReader(io.LimitReader(conn, maxComplaint))
	greeting, err := lines.ReadString('\n')
	if err != nil {
		return failed(err)
	}
	id, arch, _ := strings.Cut(strings.TrimSpace(greeting), " ")
	if id != b.ID {
		return errDeleted
	}
	if strings.Trim(arch, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
		return failed(fmt.Errorf("uname said %q", arch))
	}
	parts, err := b.archive(arch, mounts, first)
	if err != nil {
		return err
	}
	// Meanwhile, or a complaint would go unread.
	go parts.WriteTo(conn) //nolint:errcheck // the answer tells
	if _, err := lines.ReadString('\n'); err != nil {
		return failed(err)
	}
	return nil
}

// archive returns a line with a tar's length, and the tar, without copying the guest.
func (b *box) archive(arch string, mounts []driver.Mount, first bool) (net.Buffers, error) {
	guest, err := spawn.Guest(arch)
	if err != nil {
		return nil, err
	}
	program, err := guest.Bytes()
	const block = 512
	parts, size := net.Buffers{nil}, 2*block
	add := func(name string, mode int64, data []byte) {
		var header bytes.Buffer
		err = cmp.Or(err, tar.NewWriter(&header).WriteHeader(&tar.Header{Name: name, Mode: mode, Size: int64(len(data))}))
		padding := make([]byte, -len(data)&(block-1))
		parts, size = append(parts, header.Bytes(), data, padding), size+header.Len()+len(data)+len(padding)
	}
	// No command can trace a program that it cannot read, even as that starts.
	add(guestVolume+"/guest", 0o111, program)
	for i, m := range b.Mounts {
		if m.Kind != driver.MountSecret {
			continue
		}
		// One that is not given again is empty.
		if at := slices.IndexFunc(mounts, func(o driver.Mount) bool { return o.Target == m.Target }); at >= 0 {
			m.Data = mounts[at].Data
		}
		add(secretVolume+"/"+strconv.Itoa(i), 0o400, m.Data)
	}
	if first && durable(b.Record) {
		var env []byte
		for name, value := range b.Env {
			env = fmt.Appendf(env, "%s=%s\x00", name, value)
		}
		add(dataVolume+"/env", 0o600, env)
	}
	parts[0] = fmt.Appendln(nil, size)
	return append(parts, make([]byte, 2*block)), err
}
