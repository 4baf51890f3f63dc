package config

import (
	"slices"
	"strings"
)

// sharedKey gives one key to directives of which only the first counts.
func sharedKey(key string) string {
	switch key {
	case "proxyjump":
		return "proxycommand"
	case "pubkeyacceptedkeytypes":
		return "pubkeyacceptedalgorithms"
	case "rsaminsize":
		return "requiredrsasize"
	}
	return key
}

// beside lists the directives that change neither where nor how securely we
// connect: those about terminals, logging and tuning, the forwardings and
// commands that scp also leaves out, and ways to log in that we never try.
const beside = `
	addkeystoagent applemultipath challengeresponseauthentication channeltimeout cipher clearallforwardings compression
	compressionlevel controlmaster controlpath controlpersist dynamicforward enableescapecommandline enablesshkeysign
	escapechar exitonforwardfailure fingerprinthash forkafterauthentication forwardagent forwardx11 forwardx11timeout
	forwardx11trusted gatewayports gssapiauthentication gssapiclientidentity gssapidelegatecredentials gssapikexalgorithms
	gssapikeyexchange gssapirenewalforcesrekey gssapiserveridentity gssapitrustdns hostbasedacceptedalgorithms
	hostbasedauthentication hostbasedkeytypes ipqos kbdinteractiveauthentication kbdinteractivedevices keepalive
	localcommand localforward loglevel logverbose numberofpasswordprompts obscurekeystroketiming passwordauthentication
	permitlocalcommand permitremoteopen protocol remotecommand remoteforward requesttty rhostsrsaauthentication
	rsaauthentication securitykeyprovider sendenv sessiontype setenv stdinnull streamlocalbindmask streamlocalbindunlink
	syslogfacility tcpkeepalive tunnel tunneldevice updatehostkeys usekeychain useprivilegedport useroaming versionaddendum
	visualhostkey warnweakcrypto xauthlocation
	canonicaldomains canonicalizefallbacklocal canonicalizemaxdots canonicalizepermittedcnames tag ignoreunknown`

// tolerated reports whether d, which nothing has read, can be left at that.
func tolerated(d directive, ignoreUnknown string) bool {
	value := strings.ToLower(d.args[0])
	switch d.key {
	case "bindinterface", "canonicalizehostname", "checkhostip", "knownhostscommand", "nohostauthenticationforlocalhost",
		"pkcs11provider", "proxyusefdpass", "refuseconnection", "revokedhostkeys", "verifyhostkeydns":
		return value == "no" || value == "false" || value == "none"
	case "pubkeyauthentication":
		return value == "yes" || value == "true" || value == "unbound"
	case "preferredauthentications":
		return slices.Contains(strings.Split(value, ","), "publickey")
	}
	return slices.Contains(strings.Fields(beside), d.key) || MatchesList(d.key, ignoreUnknown)
}
