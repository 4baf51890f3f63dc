package tools

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// Prompt tells a model what the sandbox is now: its workspace, what lasts, what
// is read-only and what it can reach. It belongs in the system prompt.
func (b *Toolbox) Prompt() string {
	p := prompt{Info: b.sandbox().Info()}
	p.place()
	p.lifetime()
	p.files()
	p.reach()
	p.rules(b.opts, b.policy.mounts.kinds())
	return p.text.String()
}

type prompt struct {
	sandbox.Info
	text strings.Builder
}

func (p *prompt) say(format string, args ...any) { fmt.Fprintf(&p.text, "- "+format+"\n", args...) }

func (p *prompt) has(gap sandbox.Gap) bool { return slices.Contains(p.Capabilities.Gaps, gap) }

func (p *prompt) unconfined() bool {
	return p.Capabilities.Isolation == sandbox.IsolationNone || p.has(driver.GapFiles)
}

func (p *prompt) place() {
	if p.unconfined() {
		p.text.WriteString("Your tools work on a real Linux machine, with no confinement: a mistake can harm its user's files and programs.\n")
	} else {
		fmt.Fprintf(&p.text, "Your tools work in a Linux sandbox (isolation: %s).\n", escapeControls(string(p.Capabilities.Isolation)))
	}
	p.say("The workspace is %q. The shell starts there.", p.Workspace)
	if p.User != "" {
		p.say("You are the user %q.", p.User)
	}
	if p.Image != "" {
		p.say("The image is %q.", p.Image)
	}
}

func (p *prompt) lifetime() {
	var outer sandbox.Mount
	for _, m := range p.Mounts {
		if driver.Within(m.Target, p.Workspace) && len(m.Target) > len(outer.Target) {
			outer = m
		}
	}
	switch {
	case outer.Kind == sandbox.MountHost || outer.Kind == sandbox.MountVolume:
		p.say("The workspace is a mount, and outlasts the sandbox: %s.", grant{Mount: outer}.describe())
	case p.Keep && outer.Kind == sandbox.MountTmpfs:
		p.say("The workspace is in memory: its files last until the sandbox stops.")
	case p.Keep:
		p.say("The sandbox is kept: the workspace lasts after this session, until the sandbox is destroyed. Processes may not.")
	default:
		p.say("The sandbox is temporary: the workspace is deleted with it when the session ends, so report whatever must not be lost.")
	}
	if !p.Expires.IsZero() {
		p.say("The sandbox is destroyed at %s.", p.Expires.UTC().Format(time.RFC3339))
	}
}

func (p *prompt) files() {
	temporary := "/tmp"
	if p.has(driver.GapSharedTmp) {
		temporary = "$TMPDIR (not /tmp)"
	}
	switch {
	case p.unconfined():
		p.say("Change files only in the workspace, and put temporary ones in $TMPDIR.")
	case p.Capabilities.WritableRoot:
		p.say("The root file system is the sandbox's own: you can change it as far as your user may. Temporary files go in %s.", temporary)
	default:
		p.say("System directories are read-only, so system packages cannot be installed. You can write in the workspace, $HOME and %s, unless a mount says otherwise.", temporary)
	}
	for _, m := range p.Mounts {
		lasts := ""
		if isWritable(m) && m.Kind != sandbox.MountTmpfs {
			lasts = "; changes there outlast the sandbox"
		}
		p.say("%q holds %s%s.", m.Target, grant{Mount: m}.describe(), lasts)
	}
}

func (p *prompt) reach() {
	switch {
	case p.Capabilities.Network == sandbox.NetworkOpen:
		p.say("The network is open: you can reach whatever the sandbox's machine lets you.")
	case p.Capabilities.Isolation == sandbox.IsolationLandlock:
		p.say("There is no network, not even localhost: nothing can be downloaded, and no server can listen.")
	default:
		p.say("There is no network, so nothing can be downloaded. The sandbox's own localhost works.")
	}
	if p.unconfined() {
		return
	}
	var shared []string
	for _, gap := range p.Capabilities.Gaps {
		switch gap {
		case driver.GapMetadata:
			shared = append(shared, "the modes and times of its files")
		case driver.GapProcessList:
			shared = append(shared, "its list of processes")
		case driver.GapSignals:
			shared = append(shared, "signals to its processes")
		case driver.GapSockets:
			shared = append(shared, "its Unix sockets")
		case driver.GapKernel:
			shared = append(shared, "its kernel's settings")
		}
	}
	p.say("Other files of the host cannot be read or written.")
	if shared != nil {
		p.say("The sandbox does not shield these of the host, so leave them alone: %s.", strings.Join(shared, ", "))
	}
}

func (p *prompt) rules(opts Options, mountable []string) {
	if opts.ReadOnly {
		p.say("The tools are in read-only mode: whatever the sandbox permits, every call that could change something is refused, all of bash included. Use read, list, glob and grep.")
	} else {
		p.say("The shell's directory, variables and functions carry from one bash call to the next.")
	}
	if mountable != nil && !opts.ReadOnly {
		p.say("With approval, mount_add can mount: %s. A change of mounts restarts the sandbox and keeps only the workspace and the mounts' files, so mount before you install or start anything. mount_list has the present mounts.", strings.Join(mountable, "; "))
	}
	if len(opts.Deny) > 0 {
		p.say("The operator denies: %s.", quoteAll(opts.Deny))
	}
	if len(opts.Ask) > 0 {
		p.say("The user is asked before: %s.", quoteAll(opts.Ask))
	}
	if len(opts.Allow) > 0 {
		p.say("The operator allows: %s.", quoteAll(opts.Allow))
	}
	if len(opts.Deny)+len(opts.Ask) > 0 {
		p.say("Do not work around a refusal: tell the user.")
	}
}
