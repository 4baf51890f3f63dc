//go:build linux

package proc

// SetEnv replaces the sandbox's environment. No command may have started.
func (r *Runner) SetEnv(env map[string]string) {
	r.cfg.SpecEnv = env
	r.baseEnv = r.buildEnv(r.cfg.Users.Default, false, nil, nil)
}
