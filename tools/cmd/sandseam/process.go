package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

func (a *app) psVerb() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "ps NAME",
		Short:             "List a sandbox's commands, running and finished",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeName,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.withSandbox(cmd.Context(), args[0], func(sb *sandbox.Sandbox) error {
			list, err := sb.Processes(cmd.Context())
			if err != nil {
				return err
			}
			if *asJSON {
				return printJSON(a.stdout, listed(list))
			}
			rows := [][]string{{"ID", "NAME", "PID", "STATE", "STARTED", "COMMAND"}}
			for _, p := range list {
				rows = append(rows, []string{p.ID, p.Name, strconv.Itoa(p.PID), processState(p), timestamp(p.Started), p.Command})
			}
			return printTable(a.stdout, rows)
		})
	}
	return cmd
}

func processState(p sandbox.ProcessInfo) string {
	switch {
	case p.Running:
		return "running"
	case p.TimedOut:
		return "timed out"
	case p.Exit.OutOfMemory:
		return "out of memory"
	case p.Exit.Signal != 0:
		return "killed by " + p.Exit.Signal.String()
	case p.Exit.ExitCode < 0:
		return "lost"
	}
	return "exited " + strconv.Itoa(p.Exit.ExitCode)
}

func (a *app) logsVerb() *cobra.Command {
	var opts sandbox.AttachOptions
	cmd := &cobra.Command{
		Use:   "logs NAME ID",
		Short: "Print a detached process's output",
		Long: `Print a detached process's output, each stream to its own.

Offsets count the bytes of both streams together. With --follow, the exit status
is the process's.`,
		Args:              arguments(2, 2),
		ValidArgsFunction: a.completeProcess,
	}
	cmd.Flags().BoolVarP(&opts.Follow, "follow", "f", false, "go on until the process ends")
	cmd.Flags().Int64Var(&opts.Offset, "offset", 0, "start after the first `N` bytes")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, show := cmd.Context(), a.printChunk
		if *asJSON {
			show = a.encodeChunk
		}
		return a.withSandbox(ctx, args[0], func(sb *sandbox.Sandbox) error {
			return unlessStalled(ctx, func() error {
				info, err := sb.Attach(ctx, args[1], opts, show)
				switch {
				case err != nil || !opts.Follow:
					return hintAtProcesses(err, sb)
				case info.TimedOut:
					return sandbox.ErrTimeout
				}
				return a.exited(info.Exit)
			})
		})
	}
	return cmd
}

func (a *app) printChunk(c sandbox.Chunk) (err error) {
	switch {
	case c.Gap > 0:
		a.warn("the log no longer holds %d bytes, and goes on at offset %d: exec --log-size keeps more", c.Gap, c.End())
	case c.Stderr:
		_, err = a.stderr.Write(c.Data)
	default:
		_, err = a.stdout.Write(c.Data)
	}
	return err
}

func (a *app) encodeChunk(c sandbox.Chunk) error {
	return json.NewEncoder(a.stdout).Encode(struct {
		Offset int64  `json:"offset"`
		End    int64  `json:"end"`
		Gap    int64  `json:"gap,omitempty"`
		Stderr bool   `json:"stderr,omitempty"`
		Data   []byte `json:"data,omitempty"`
	}{c.Offset, c.End(), c.Gap, c.Stderr, c.Data})
}

func (a *app) killVerb() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:               "kill NAME ID",
		Short:             "End a process and all its descendants, or signal it",
		Args:              arguments(2, 2),
		ValidArgsFunction: a.completeProcess,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var sig sandbox.Signal
			if cmd.Flags().Changed("signal") {
				if sig, err = driver.ParseSignal(name); err != nil {
					return err
				}
			}
			ctx := cmd.Context()
			return a.withSandbox(ctx, args[0], func(sb *sandbox.Sandbox) error {
				p, err := sb.Process(ctx, args[1])
				switch {
				case err != nil:
					return hintAtProcesses(err, sb)
				case sig != 0:
					return p.Signal(ctx, sig)
				}
				return p.Kill(ctx)
			})
		},
	}
	cmd.Flags().StringVarP(&name, "signal", "s", "", "only send `SIGNAL`, such as HUP, to the process's group")
	completeWith(cmd, "signal", "HUP", "INT", "QUIT", "KILL", "USR1", "USR2", "TERM", "CONT", "STOP")
	return cmd
}

func hintAtProcesses(err error, sb *sandbox.Sandbox) error {
	if errors.Is(err, sandbox.ErrNoProcess) {
		return fmt.Errorf("%w (sandseam ps %s lists the processes)", err, sb.Name())
	}
	return err
}
