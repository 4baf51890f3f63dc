package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"
)

// A Report is what [Provider.Doctor] found.
type Report struct {
	// Capabilities is what the sandbox declared.
	Capabilities Capabilities `json:"capabilities,omitzero"`
	Checks       []Check      `json:"checks"`
}

// OK reports whether no check failed.
func (r Report) OK() bool {
	return !slices.ContainsFunc(r.Checks, func(c Check) bool { return c.Status == CheckFail })
}

// A Check is the outcome of trying one guarantee.
type Check struct {
	Name   string      `json:"name"`
	Status CheckStatus `json:"status"`
	// Detail is what was seen. It may quote the sandbox.
	Detail string `json:"detail"`
	// Remedy is set on a failure, unless Detail is an error that has its own.
	Remedy string `json:"remedy,omitempty"`
}

// CheckStatus is the kind of a check's outcome.
type CheckStatus string

const (
	// CheckPass means that the guarantee was tried, and held.
	CheckPass CheckStatus = "pass"
	// CheckFail means that it did not hold, or that trying it went wrong.
	CheckFail CheckStatus = "fail"
	// CheckGap means that this sandbox declares that it does not give it.
	CheckGap CheckStatus = "gap"
	// CheckSkip means that it cannot be tried here, so nothing is known.
	CheckSkip CheckStatus = "skip"
)

// checkWait bounds one check, against a backend that hangs.
const checkWait = time.Minute

// Doctor makes a temporary sandbox like spec, under a name of its own, and tries
// each guarantee that can be tried quickly. The image needs a POSIX sh, cat and
// sleep. Spec.Progress hears of each check.
//
// Its targets are its own: files in the user's home and temporary directories, a
// variable in this program's environment, this process, and a listener on the
// loopback. All are removed again, as is a second sandbox for the cap on processes.
func (p *Provider) Doctor(ctx context.Context, spec Spec) Report {
	spec.Name, spec.Keep = "", false
	d := &doctor{provider: p, spec: spec, canary: "SANDSEAM_DOCTOR_" + rand.Text()}
	err := os.Setenv(d.canary, d.canary)
	defer os.Unsetenv(d.canary)
	if err == nil {
		d.sb, err = p.Create(ctx, spec)
	}
	if err != nil {
		return Report{Checks: []Check{{Name: "create", Status: CheckFail, Detail: err.Error()}}}
	}
	caps := d.sb.Capabilities()
	report := Report{Capabilities: caps}
	add := func(name string, c Check) {
		c.Name = name
		report.Checks = append(report.Checks, c)
	}
	add("create", passed("isolation %s, network %s", caps.Isolation, caps.Network))
	for _, t := range trials {
		if spec.Progress != nil {
			spec.Progress(Progress{Step: "checking " + t.name})
		}
		add(t.name, d.try(ctx, t))
	}
	for _, gap := range caps.Gaps {
		if !slices.ContainsFunc(trials, func(t trial) bool { return t.gap == gap }) {
			add(string(gap), d.declared(gap))
		}
	}
	add("clean-up", d.cleanUp(context.WithoutCancel(ctx)))
	return report
}

type doctor struct {
	provider *Provider
	spec     Spec
	sb       *Sandbox
	canary   string // a word that nothing else holds
	noShell  bool
}

// A trial tries one guarantee, unless the sandbox declares its gap.
type trial struct {
	name string
	gap  Gap
	try  func(*doctor, context.Context) (Check, error)
	// outward is set when the target is on this machine.
	outward bool
}

var trials = []trial{
	{name: "commands", try: (*doctor).commands},
	{name: "exact bytes", try: (*doctor).exactBytes},
	{name: "exit codes", try: (*doctor).exitCodes},
	{name: "timeout", try: (*doctor).timeout},
	{name: "files", try: (*doctor).files},
	{name: "host environment", try: (*doctor).environment},
	{name: "host files", gap: GapFiles, try: (*doctor).readOutside, outward: true},
	{name: "writing outside", gap: GapFiles, try: (*doctor).writeOutside, outward: true},
	{name: "host processes", gap: GapProcessList, try: (*doctor).seeHost, outward: true},
	{name: "signals", gap: GapSignals, try: (*doctor).signalHost, outward: true},
	{name: "network", try: (*doctor).network, outward: true},
	{name: "kernel settings", gap: GapKernel, try: (*doctor).kernel},
	{name: "process cap", gap: GapProcessCap, try: (*doctor).processCap},
}

func (d *doctor) try(ctx context.Context, t trial) Check {
	switch caps := d.sb.Capabilities(); {
	case slices.Contains(caps.Gaps, t.gap):
		return d.declared(t.gap)
	case !caps.Commands:
		return skipped("this backend runs no real programs")
	case d.noShell:
		return skipped("it needs commands that work")
	}
	ctx, cancel := context.WithTimeout(ctx, checkWait)
	defer cancel()
	c, err := t.try(d, ctx)
	if err == nil && t.outward && c.Status == CheckPass {
		c, err = d.unlessElsewhere(ctx, c)
	}
	if err != nil {
		return failed(fixProbe, "it could not be tried: %v", err)
	}
	return c
}

// The remedies that several checks share.
const (
	fixProbe   = "use an image with sh, cat and sleep, and a user who can write to the workspace"
	fixBackend = "this is a fault in the backend: report it, and use another meanwhile"
	fixWall    = "run no untrusted code here: choose a stronger isolation or another backend"
)

var gapMeanings = map[Gap]string{
	GapFiles:       "the host's files can be read and written",
	GapMetadata:    "the modes, times and attributes of host files can be read and changed",
	GapProcessList: "the host's processes and their command lines can be seen",
	GapSignals:     "the user's other processes can be signalled",
	GapSockets:     "the host's Unix sockets can be reached",
	GapSharedTmp:   "there is no private /tmp, only TMPDIR",
	GapKernel:      "whatever the user may do to the kernel, commands may",
	GapProcessCap:  "the number of processes is not capped",
}

func (d *doctor) declared(gap Gap) Check {
	meaning, known := gapMeanings[gap]
	if !known {
		meaning = "there is the gap " + string(gap)
	}
	return Check{Status: CheckGap, Detail: fmt.Sprintf("under isolation %s here, %s", d.sb.Capabilities().Isolation, meaning)}
}

func passed(format string, args ...any) Check {
	return Check{Status: CheckPass, Detail: fmt.Sprintf(format, args...)}
}

func skipped(reason string) Check { return Check{Status: CheckSkip, Detail: reason} }

func failed(remedy, format string, args ...any) Check {
	return Check{Status: CheckFail, Detail: fmt.Sprintf(format, args...), Remedy: remedy}
}

// shell is a command that runs script under sh, with args as its parameters.
func shell(script string, args ...string) Cmd {
	return Cmd{Args: append([]string{"sh", "-c", script, "sh"}, args...), Env: map[string]string{"LC_ALL": "C"}}
}

// ask runs a script and returns what it printed. Silence may be good news, so
// the script must also prove that it ran to its end.
func (d *doctor) ask(ctx context.Context, script string, args ...string) (string, error) {
	res, err := d.sb.Run(ctx, shell(script+"\necho .end", args...))
	if err != nil {
		return "", err
	}
	answer, ended := strings.CutSuffix(string(res.Stdout), ".end\n")
	if !ended || res.ExitCode != 0 {
		return "", unexpected(res)
	}
	return strings.TrimSpace(answer), nil
}

func unexpected(res Result) error {
	return fmt.Errorf("the probe ended with status %d and the message %.200q", res.ExitCode, strings.TrimSpace(string(res.Stderr)))
}

func (d *doctor) cleanUp(ctx context.Context) Check {
	ctx, cancel := context.WithTimeout(ctx, checkWait)
	defer cancel()
	name := d.sb.Name()
	remedy := "prune, or destroy sandbox " + name
	if err := d.sb.Close(); err != nil {
		return failed(remedy, "%v", err)
	}
	list, err := d.provider.List(ctx)
	if err != nil {
		return failed(remedy, "%v", err)
	}
	if slices.ContainsFunc(list, func(info Info) bool { return info.Name == name }) {
		return failed(remedy, "the sandbox is still listed after it was closed")
	}
	// Destroy finds what List may not show, and leaves nothing if it does.
	switch err := d.provider.Destroy(ctx, name); {
	case err == nil:
		return failed(fixBackend, "the sandbox still existed after it was closed")
	case !errors.Is(err, fs.ErrNotExist):
		return failed(remedy, "%v", err)
	}
	return passed("the sandbox is gone once it is closed")
}
