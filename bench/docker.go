package main

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandseam/sandseam/sandbox"
	docker "github.com/sandseam/sandseam/sandbox-docker"
)

const engineImage = "sbx/debian"

func init() {
	servers = append(servers,
		server{name: "docker", connect: engineNamed("docker"), commands: 30, smallFile: 50},
		server{name: "podman", connect: engineNamed("podman"), commands: 30, smallFile: 1},
	)
}

// An engineAPI is Docker's or Podman's, used as a program without sandseam would.
type engineAPI struct {
	*client.Client
	ctx context.Context
}

func engineNamed(name string) func(context.Context) (*native, error) {
	return func(ctx context.Context) (*native, error) {
		host := os.Getenv("SANDSEAM_TEST_" + strings.ToUpper(name))
		if host == "" {
			return nil, errNoServer
		}
		api, err := client.New(client.WithHost(host))
		if err != nil {
			return nil, err
		}
		p, err := docker.New(docker.Options{Host: host, Pull: docker.PullNever})
		if err != nil {
			return nil, err
		}
		e := engineAPI{api, ctx}
		id, err := e.start()
		if err != nil {
			return nil, err
		}
		return &native{
			provider: p, spec: sandbox.Spec{Image: engineImage},
			exec:  func() error { return e.exec(id) },
			write: func(data []byte) error { return e.write(id, data) },
			read:  func(w io.Writer) error { return e.read(id, w) },
			create: func() (time.Duration, error) {
				start := time.Now()
				id, err := e.start()
				if err != nil {
					return 0, err
				}
				defer e.remove(id)
				return since(start, e.exec(id))
			},
			close: func() {
				e.remove(id)
				api.Close()
			},
		}, nil
	}
}

func (e engineAPI) start() (string, error) {
	made, err := e.ContainerCreate(e.ctx, client.ContainerCreateOptions{
		Config: &container.Config{Image: engineImage, Cmd: []string{"sleep", "infinity"}, StopSignal: "SIGKILL"}, HostConfig: &container.HostConfig{NetworkMode: "none"},
	})
	if err != nil {
		return "", err
	}
	if _, err = e.ContainerStart(e.ctx, made.ID, client.ContainerStartOptions{}); err != nil {
		e.remove(made.ID)
	}
	return made.ID, err
}

func (e engineAPI) remove(id string) {
	if _, err := e.ContainerRemove(context.WithoutCancel(e.ctx), id, client.ContainerRemoveOptions{Force: true}); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
}

func (e engineAPI) exec(id string) error {
	made, err := e.ExecCreate(e.ctx, id, client.ExecCreateOptions{Cmd: []string{"true"}, AttachStdout: true, AttachStderr: true})
	if err != nil {
		return err
	}
	stream, err := e.ExecAttach(e.ctx, made.ID, client.ExecAttachOptions{})
	if err != nil {
		return err
	}
	defer stream.Close()
	if _, err := io.Copy(io.Discard, stream.Reader); err != nil {
		return err
	}
	ended, err := e.ExecInspect(e.ctx, made.ID, client.ExecInspectOptions{})
	if err == nil && ended.ExitCode != 0 {
		err = fmt.Errorf("true exited with %d", ended.ExitCode)
	}
	return err
}

func (e engineAPI) write(id string, data []byte) error {
	var header bytes.Buffer
	err := tar.NewWriter(&header).WriteHeader(&tar.Header{Name: "file", Mode: 0o644, Size: int64(len(data))})
	// Both sizes fill whole blocks, so the two empty ones that end an archive follow at once.
	archive := io.MultiReader(&header, bytes.NewReader(data), bytes.NewReader(make([]byte, 1024)))
	_, copyErr := e.CopyToContainer(e.ctx, id, client.CopyToContainerOptions{DestinationPath: "/tmp", Content: archive})
	return cmp.Or(err, copyErr)
}

func (e engineAPI) read(id string, w io.Writer) error {
	res, err := e.CopyFromContainer(e.ctx, id, client.CopyFromContainerOptions{SourcePath: "/tmp/file"})
	if err != nil {
		return err
	}
	defer res.Content.Close()
	archive := tar.NewReader(res.Content)
	if _, err = archive.Next(); err == nil {
		_, err = io.Copy(w, archive)
	}
	return err
}
