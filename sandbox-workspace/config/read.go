package config

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
)

// format is the newest value of the key "version".
const format = 1

// sections reads each key at the top of a file.
var sections = map[string]func(value){}

func init() {
	maps.Copy(sections, map[string]func(value){
		"agent":        readAgent,
		"caches":       readCaches,
		"checkpoints":  readCheckpoints,
		"egress":       readEgress,
		"env":          readEnv,
		"files":        each(readFile),
		"git_identity": func(v value) { v.add(identitySetting(v.flag())) },
		"hide":         each(readHide),
		"install":      readInstall,
		"instructions": readInstructions,
		"mounts":       each(readMount),
		"secrets":      readSecrets,
		"setup":        each(readStep),
		"skills":       readSkills,
		"source":       readSource,
		"version":      func(value) {},
	})
	for key, s := range scalars {
		sections[key] = s.read
	}
}

func readAll(top value) {
	if v := top.get("version"); v.count() > format {
		v.fail("the file has version %d and this release reads up to %d: upgrade sandseam", v.count(), format)
	}
	top.only(slices.Sorted(maps.Keys(sections))...)
	for _, key := range top.names() {
		if read := sections[key]; read != nil {
			read(top.get(key))
		}
	}
}

func each(read func(value)) func(value) {
	return func(v value) {
		for _, item := range v.list() {
			read(item)
		}
	}
}

// removes reads false as taking away what a lower layer has under id.
func (v value) removes(id string) bool {
	if v.v == false {
		v.add(Setting{Value: "removed", id: id})
	}
	return v.v == false
}

// exactlyOne refuses a table that has none of the keys, or several.
func (v value) exactlyOne(keys ...string) {
	if len(slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !v.get(key).given() })) != 1 {
		v.fail("%s needs exactly one of %s", v.key, strings.Join(keys, ", "))
	}
}

// needs refuses the dependent keys unless ok.
func (v value) needs(ok bool, what string, dependents ...string) {
	for _, key := range dependents {
		if c := v.get(key); c.given() && !ok {
			c.fail("%s goes only with %s", c.key, what)
		}
	}
}

func (v value) ifGiven(read func(value) string) string {
	if !v.given() {
		return ""
	}
	return read(v)
}

// address is a git URL, or the path of a repository.
func (v value) address() string {
	text := v.word()
	if host, _, found := strings.Cut(text, ":"); !found || len(host) == 1 || strings.Contains(host, "/") {
		return v.hostPath()
	}
	if strings.Count(credentials.FindString(text), ":") > 1 {
		v.fail("%s holds a password: leave it to git's credential helper", v.key)
	}
	return text
}

func readSource(v value) {
	var source workspace.Source
	switch {
	case v.removes("source"):
		return
	case v.isTable():
		v.only("dir", "git", "tar", "ref", "depth", "submodules", "include_ignored", "overwrite")
		v.exactlyOne("dir", "git", "tar")
		v.needs(v.get("git").given(), "git", "ref", "depth", "submodules")
		v.needs(v.get("dir").given(), "dir", "include_ignored")
		source = workspace.Source{
			Dir: v.get("dir").ifGiven(value.hostPath), Git: v.get("git").ifGiven(value.address), Tar: v.get("tar").ifGiven(value.hostPath),
			Ref: v.get("ref").text(), Depth: v.get("depth").count(), Submodules: v.get("submodules").flag(),
			IncludeIgnored: v.get("include_ignored").flag(), Overwrite: v.get("overwrite").flag(),
		}
	case strings.Contains(v.word(), "://") || strings.HasPrefix(v.word(), "git@"):
		source.Git = v.address()
	default:
		source.Dir = v.hostPath()
	}
	s := sourceSetting(source)
	s.path = cmp.Or(source.Dir, source.Tar)
	v.add(s)
}

func readHide(v value) {
	pattern, undo := strings.CutPrefix(strings.TrimSpace(v.slashed()), "!")
	if err := workspace.CheckPattern(pattern); err != nil {
		v.fail("%v", err)
	}
	s := Setting{Value: pattern, id: "hide " + pattern, apply: func(c *Config) { c.Definition.Hide = append(c.Definition.Hide, pattern) }}
	if undo {
		s.Value, s.apply = "!"+pattern, nil
	}
	v.add(s)
}

func readMount(v value) {
	v.only("source", "target", "kind", "writable", "optional", "size", "remove")
	source, target := v.get("source"), v.get("target").ifGiven(value.slashed)
	if v.get("remove").flag() {
		v.needs(false, "a mount that stays", "source", "kind", "writable", "optional", "size")
		v.add(unmountSetting(v.get("target").slashed()))
		return
	}
	m := workspace.Mount{Optional: v.get("optional").flag()}
	m.Kind = cmp.Or(sandbox.MountKind(v.get("kind").oneOf("host", "tmpfs", "volume")), sandbox.MountHost)
	v.needs(m.Kind == sandbox.MountHost, "a host mount", "optional")
	v.needs(m.Kind == sandbox.MountTmpfs, "a tmpfs", "size")
	v.needs(m.Kind != sandbox.MountTmpfs, "a host mount or a volume", "source", "writable")
	switch m.Kind {
	case sandbox.MountHost:
		m.Source, m.Target, m.Writable = source.hostPath(), cmp.Or(target, source.slashed()), v.get("writable").flag()
	case sandbox.MountVolume:
		m.Source, m.Target, m.ReadOnly = source.word(), v.get("target").slashed(), v.get("writable").given() && !v.get("writable").flag()
	default:
		m.Target, m.Size = v.get("target").slashed(), v.get("size").size()
	}
	s := mountSetting(m)
	if m.Kind == sandbox.MountHost && !m.Optional {
		s.path = m.Source
	}
	v.add(s)
}

func readCaches(v value) {
	for _, name := range v.names() {
		if name == "" {
			v.fail("a cache needs a name")
		}
		cache := v.get(name)
		cache.add(mountSetting(workspace.Mount{Cache: name, Target: cache.slashed()}))
	}
}

func (v value) variables(read func(name string, v value)) {
	for _, name := range v.names() {
		c := v.get(name)
		if name == "" || strings.ContainsAny(name, "=\x00") {
			c.fail("bad name for a variable, %q", name)
		}
		if !c.removes(variable + name) {
			read(name, c)
		}
	}
}

func readEnv(v value) {
	v.variables(func(name string, v value) {
		if n, ok := v.v.(int64); ok {
			v.v = fmt.Sprint(n)
		}
		v.add(envSetting(name, as[string](v, "text in quotes, or false to remove it; a value from the host belongs in [secrets]")))
	})
}

func readSecrets(v value) {
	v.variables(func(name string, v value) {
		// The message must not quote the value, which may be the secret itself.
		as[map[string]any](v, `a reference, such as { env = "NAME" } or { file = "~/token" }`)
		v.only("env", "file", "target", "optional")
		v.exactlyOne("env", "file")
		v.add(secretSetting(workspace.Secret{
			Name: name, Env: v.get("env").ifGiven(value.word), File: v.get("file").ifGiven(value.hostPath),
			Target: v.get("target").ifGiven(value.slashed), Optional: v.get("optional").flag(),
		}))
	})
}

func readInstall(v value) {
	var dirs []string
	if v.v == true {
		dirs = []string{"."}
	} else if v.v != false {
		each(func(v value) { dirs = append(dirs, v.slashed()) })(v)
	}
	v.add(Setting{Value: cmp.Or(strings.Join(dirs, ", "), "false"), id: "install", apply: func(c *Config) { c.Definition.Install = dirs }})
}

func readStep(v value) {
	var step workspace.Step
	each(func(v value) { step = append(step, v.word()) })(v)
	v.add(Setting{Value: maskURLs(strings.Join(step, " & ")), apply: func(c *Config) { c.Definition.Setup = append(c.Definition.Setup, step) }})
}

func readInstructions(v value) {
	text := strings.TrimSpace(v.text())
	v.add(Setting{Value: text, apply: func(c *Config) {
		c.Definition.Instructions = strings.TrimSpace(c.Definition.Instructions + "\n\n" + text)
	}})
}

// file reads where a file or a skill comes from. It is not ok if that is optional and missing.
func (v value) file(target string) (s Setting, f workspace.File, ok bool) {
	v.exactlyOne("content", "source", "git")
	v.needs(v.get("git").given(), "git", "ref", "path")
	v.needs(v.get("source").given(), "source", "optional")
	v.needs(v.get("content").given(), "content", "executable")
	f = workspace.File{
		Target: target, Content: v.get("content").text(), Executable: v.get("executable").flag(),
		Git: v.get("git").ifGiven(value.address), Ref: v.get("ref").text(), Path: v.get("path").ifGiven(value.slashed),
	}
	s.Value = strings.TrimSpace(strings.Join([]string{maskURLs(f.Git), f.Ref, f.Path}, " "))
	if v.get("source").given() {
		f.Path = v.get("source").hostPath()
		s.Value, s.path = f.Path, f.Path
	}
	s.Value, s.data = cmp.Or(s.Value, fmt.Sprintf("%d bytes of text", len(f.Content))), f
	_, err := os.Stat(s.path)
	return s, f, !v.get("optional").flag() || !os.IsNotExist(err)
}

func readFile(v value) {
	v.only("target", "content", "executable", "source", "optional", "git", "ref", "path")
	s, f, ok := v.file(v.get("target").slashed())
	if s.Key, s.id = "files."+f.Target, atFile+f.Target; ok {
		s.apply = func(c *Config) { c.Definition.Files = append(c.Definition.Files, f) }
	}
	v.add(s)
}

func readSkills(v value) {
	for _, name := range v.names() {
		skill := v.get(name)
		if skill.removes("skill " + name) {
			continue
		}
		skill.only("content", "source", "optional", "git", "ref", "path")
		s, f, ok := skill.file(name)
		if s.id = "skill " + name; ok {
			s.apply = func(c *Config) { c.Definition.Skills = append(c.Definition.Skills, f) }
		}
		skill.add(s)
	}
}

func readAgent(v value) {
	v.only("state", "persist_project", "persist_user", "config", "skills")
	for _, item := range v.get("state").list() {
		dir := item.slashed()
		item.add(Setting{Value: dir, apply: func(c *Config) { c.Definition.Agent.State = append(c.Definition.Agent.State, dir) }})
	}
	for _, key := range []string{"persist_project", "persist_user"} {
		for _, item := range v.get(key).list() {
			p := workspace.Persist{Path: item.slashed(), User: key == "persist_user"}
			item.add(Setting{Value: p.Path, id: atPersist + p.Path, apply: func(c *Config) {
				c.Definition.Agent.Persist = append(c.Definition.Agent.Persist, p)
			}})
		}
	}
	for _, item := range v.get("config").list() {
		item.add(mountSetting(workspace.Mount{Optional: true, Kind: sandbox.MountHost, Source: item.hostPath(), Target: item.slashed()}))
	}
	if skills := v.get("skills"); skills.given() {
		field[string]{func(c *Config) *string { return &c.Definition.Agent.Skills }, value.slashed}.read(skills)
	}
}
