package driver

import (
	"io/fs"
	"slices"
	"strconv"
	"strings"
)

// A Signal has Linux's number, whatever system the calling program runs on.
type Signal int

// The signals most often sent. [ParseSignal] knows the rest.
const (
	SIGHUP  Signal = 1
	SIGINT  Signal = 2
	SIGQUIT Signal = 3
	SIGKILL Signal = 9
	SIGUSR1 Signal = 10
	SIGUSR2 Signal = 12
	SIGTERM Signal = 15
	SIGCONT Signal = 18
	SIGSTOP Signal = 19
)

const maxSignal = 64

var signalNames = []string{
	"HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV",
	"USR2", "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN",
	"TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
}

// String returns a name such as "SIGKILL".
func (s Signal) String() string {
	if s >= 1 && int(s) <= len(signalNames) {
		return "SIG" + signalNames[s-1]
	}
	return "signal " + strconv.Itoa(int(s))
}

// ParseSignal reads "TERM", "sigterm" or "15".
func ParseSignal(text string) (Signal, error) {
	if i := slices.Index(signalNames, strings.TrimPrefix(strings.ToUpper(text), "SIG")); i >= 0 {
		return Signal(i + 1), nil
	}
	if n, err := strconv.Atoi(text); err == nil && n >= 1 && n <= maxSignal {
		return Signal(n), nil
	}
	return 0, Errorf(fs.ErrInvalid, "unknown signal %q: use a name such as TERM, or a number from 1 to %d", text, maxSignal)
}
