package egress

import "slices"

// A preset has exact names only: with a wildcard, a command would choose what is looked up.
var presets = map[string][]string{
	"npm":      secure("registry.npmjs.org", "registry.yarnpkg.com", "repo.yarnpkg.com"),
	"pypi":     secure("pypi.org", "files.pythonhosted.org"),
	"go":       secure("proxy.golang.org", "sum.golang.org"),
	"crates":   secure("crates.io", "index.crates.io", "static.crates.io"),
	"rubygems": secure("rubygems.org", "index.rubygems.org"),
	"maven":    secure("repo.maven.apache.org", "repo1.maven.org"),
	"nuget":    secure("api.nuget.org", "globalcdn.nuget.org", "azuresearch-usnc.nuget.org", "azuresearch-ussc.nuget.org"),
	"debian":   web("deb.debian.org", "security.debian.org"),
	"ubuntu":   web("archive.ubuntu.com", "security.ubuntu.com", "ports.ubuntu.com"),
	"alpine":   web("dl-cdn.alpinelinux.org"),
	"github": secure("github.com", "api.github.com", "codeload.github.com", "lfs.github.com", "raw.githubusercontent.com",
		"objects.githubusercontent.com", "release-assets.githubusercontent.com", "github-cloud.githubusercontent.com"),
	"gitlab":    secure("gitlab.com"),
	"bitbucket": secure("bitbucket.org", "api.bitbucket.org"),
}

func onPort(port string, hosts []string) (list []string) {
	for _, h := range hosts {
		list = append(list, h+":"+port)
	}
	return list
}

func secure(hosts ...string) []string { return onPort("443", hosts) }
func web(hosts ...string) []string    { return append(secure(hosts...), onPort("80", hosts)...) }

// Presets returns the rules that each "@name" stands for, by name.
func Presets() map[string][]string {
	all := map[string][]string{}
	for name, list := range presets {
		all[name] = slices.Clone(list)
	}
	return all
}
