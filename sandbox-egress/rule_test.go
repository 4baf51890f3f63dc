package egress

import (
	"fmt"
	"io/fs"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestRules(t *testing.T) {
	for text, want := range map[string][2]string{ // what it matches, and what not
		"example.com":          {"example.com:1 EXAMPLE.com.:443 ｅxample。com:80", "a.example.com:443 badexample.com:443 example.com.evil.test:443"},
		"Example.COM.:443":     {"example.com:443", "example.com:80"},
		"*.example.com":        {"a.example.com:443 r3---a_b.c.example.com:1", "example.com:443 badexample.com:443"},
		"bücher.example":       {"xn--bcher-kva.example:443 BÜCHER.example:443", "bucher.example:443"},
		"*:443":                {"a.test:443 203.0.113.7:443", "a.test:80"},
		"10.1.2.3/16:5432":     {"10.1.0.1:5432 [::ffff:10.1.0.1]:5432 [64:ff9b::a01:1]:5432", "10.2.0.1:5432 10.1.0.1:22 a.test:5432"},
		"::ffff:10.0.0.0/104":  {"10.9.9.9:1", "11.0.0.1:1"},
		"2001:db8::1":          {"[2001:DB8:0::1]:80", "[2001:db8::2]:80"},
		"[2001:db8::/32]:8080": {"[2001:db8::2]:8080", "[2001:db8::2]:80"},
		"@NPM":                 {"registry.npmjs.org:443", "registry.npmjs.org:80 npmjs.org:443"},
	} {
		list, err := parseRules([]string{" " + text + "\r"})
		require.NoError(t, err)
		for i, targets := range want {
			for authority := range strings.FieldsSeq(targets) {
				target, err := parseTarget(authority, 0)
				require.NoError(t, err, authority)
				assert.Equal(t, i == 0, list.find(target) != nil, "%q and %s", text, authority)
			}
		}
	}
	for name := range Presets() {
		assert.NoError(t, Policy{Allow: []string{"@" + name}}.Validate())
	}
}

func TestBadRules(t *testing.T) {
	for text, want := range map[string]string{
		"": "no host name", "https://u:7f3a@example.com": "not a URL", "example.com/a": "no path", "a.test,b.test": "one host", ".example.com": "wildcard",
		"a*.test": "wildcard", "*.10.0.0.1": "wildcard", "a.test:0": "port", "a.test:65536": "port", "a.test:": "port", "@nope": "@npm", "a..test": "no host name",
		"127.1": "four decimal", "0x7f000001": "four decimal", "2130706433": "four decimal", "0177.0.0.1": "four decimal", "127.0.0.1.": "four decimal",
		"１２７.0.0.1": "four decimal", "fe80::1%eth0": "zone", strings.Repeat("a.", 127) + "b": "no host name",
	} {
		err := Policy{Deny: []string{text}}.Validate()
		require.ErrorIs(t, err, fs.ErrInvalid, text)
		assert.ErrorContains(t, err, want, text)
		assertClean(t, err.Error())
	}
}

func TestAddressesThatAreNotPublicAreNeverDialled(t *testing.T) {
	w := newWorld(t, allow("*", "0.0.0.0/0", "::/0", "100.64.0.0/10:80", "169.254.0.0/16:80"))
	for addr := range strings.FieldsSeq(`127.0.0.1 127.9.9.9 0.0.0.0 10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 169.254.1.1 169.254.169.254 168.63.129.16
		224.0.0.1 255.255.255.255 :: ::1 fe80::1 fc00::1 fd00:ec2::254 ff02::1 ::ffff:127.0.0.1 ::ffff:a9fe:a9fe ::127.0.0.1
		64:ff9b::7f00:1 64:ff9b:1::a00:1 2002:7f00:1:: 2001:0:a00:1::1`) {
		w.name("inner.test", addr)
		for _, authority := range []string{"inner.test:443", netip.AddrPortFrom(netip.MustParseAddr(addr), 443).String()} {
			res := w.try(authority)
			assert.Equal(t, http.StatusForbidden, res.StatusCode, addr)
			assert.Contains(t, res.body, "is not public", addr)
		}
	}
	for _, authority := range []string{"127.1:80", "0x7f.1:80", "2130706433:80", "017700000001:80", "169.254.169.254:80", "100.100.100.200:80"} {
		assert.Equal(t, http.StatusForbidden, w.try(authority).StatusCode, authority)
		assert.Equal(t, http.StatusForbidden, w.get("http://"+authority).StatusCode, authority)
	}
	assert.Empty(t, w.seen(&w.dialled))
}

func TestOnlyCheckedAddressesAreDialled(t *testing.T) {
	w := newWorld(t, Options{Policy: Policy{Allow: []string{"*.test", "10.1.0.0/16:5432"}, Deny: []string{"198.51.100.0/24", "bad.test"}}})
	w.name("db.test", "::1", "10.1.2.3")
	w.name("mixed.test", "127.0.0.1", public, "203.0.113.8")
	w.name("denied.test", public, "::ffff:198.51.100.1")
	assert.Equal(t, http.StatusBadGateway, w.try("DB.test.:5432").StatusCode)
	assert.Equal(t, http.StatusBadGateway, w.try("mixed.test:443").StatusCode)
	assert.Contains(t, w.try("db.test:22").body, "add the rule 10.1.2.3:22")
	assert.Contains(t, w.try("denied.test:443").body, "the rule 198.51.100.0/24 denies its address")
	assert.Contains(t, w.try("BAD.test.:443").body, "the rule bad.test denies it")
	assert.Equal(t, "sandseam: egress to leak.example:443 was refused: no rule allows it; add the rule leak.example:443\n", w.try("leak.example:443").body)

	assert.Equal(t, []string{"10.1.2.3:5432", public + ":443", "203.0.113.8:443"}, w.seen(&w.dialled))
	assert.Equal(t, []string{"db.test", "mixed.test", "db.test", "denied.test"}, w.seen(&w.resolved), "once each, and no name that is not allowed")
	assert.Len(t, w.seen(&w.warned), 4)
	assert.Contains(t, w.audited(), `"sandbox":"box","decision":"allow","via":"connect","host":"db.test","port":5432,"rule":"*.test","addresses":["10.1.2.3"]`)
	assert.Contains(t, w.audited(), `"decision":"deny","via":"connect","host":"bad.test","port":443,"rule":"bad.test"`)
}

func TestLimit(t *testing.T) {
	opts := allow("*")
	opts.Limit = &Policy{Allow: []string{"*.test:443", "0.0.0.0/0"}, Deny: []string{"bad.test"}}
	w := newWorld(t, opts)
	assert.Contains(t, w.try("a.example:443").body, "only the operator can allow a.example:443")
	assert.Contains(t, w.try("bad.test:443").body, "the operator's rule bad.test")
	for _, text := range []string{"a.test", "*.example:443", "test:443", "::1", "@npm"} {
		assert.ErrorIs(t, w.gate.SetPolicy(Policy{Allow: []string{text}}), fs.ErrPermission, text)
	}
	assert.ErrorIs(t, w.gate.SetPolicy(Policy{Secrets: []Secret{{"A", canary, []string{"a.example"}}}}), fs.ErrPermission)
	require.NoError(t, w.gate.SetPolicy(Policy{Allow: []string{"*.test:443", "*.a.test:443", "a.test:443", "127.0.0.1"}}))
	assert.Contains(t, w.try("127.0.0.1:80").body, "only the operator can allow 127.0.0.1:80")
	assert.Empty(t, w.seen(&w.dialled))
}

func TestTheAdviceIsARuleThatAllowsIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		raw := rapid.OneOf(rapid.SliceOfN(rapid.Byte(), 4, 4), rapid.SliceOfN(rapid.Byte(), 16, 16)).Draw(t, "address")
		addr, _ := netip.AddrFromSlice(raw)
		at := target{host{addr: addr.Unmap()}, rapid.Uint16Min(1).Draw(t, "port")}
		_, no := must(Policy{}.compile()).permits(at)
		assert.Nil(t, must(Policy{Allow: []string{no.add}}.compile()).recheck(&route{target: at, addrs: []netip.Addr{addr}}))
	})
}

func FuzzTarget(f *testing.F) {
	for _, seed := range []string{"Example.com.:443", "[::ffff:1.2.3.4]:1", "bücher.example", "0x7f.1", "*.a/8:1", "\xff.test"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = parseRules([]string{text})
		_, _, _ = readSocksRequest(strings.NewReader(text))
		if first, err := parseTarget(text, 80); err == nil {
			again, err := parseTarget(fmt.Sprint(first), 0)
			require.NoError(t, err)
			assert.Equal(t, first, again)
			assert.NotNil(t, must(parseRules([]string{first.String()})).find(first))
		}
	})
}
