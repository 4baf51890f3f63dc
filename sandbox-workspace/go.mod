module github.com/sandseam/sandseam/sandbox-workspace

go 1.27.0

require (
	github.com/agnivade/levenshtein v1.2.2
	github.com/bmatcuk/doublestar/v4 v4.10.9
	github.com/docker/go-units v0.5.0
	github.com/gofrs/flock v0.13.2
	github.com/klauspost/compress v1.21.1
	github.com/pelletier/go-toml/v2 v2.4.3
	github.com/rogpeppe/go-internal v1.16.0
	github.com/sandseam/sandseam/sandbox v0.0.0-00010101000000-000000000000
	github.com/stretchr/testify v1.12.1
	golang.org/x/sync v0.25.0
	golang.org/x/text v0.45.0
	pgregory.net/rapid v1.3.0
)

require (
	go.yaml.in/yaml/v3 v3.0.6 // indirect
	golang.org/x/sys v0.51.0 // indirect
)

replace github.com/sandseam/sandseam/sandbox => ../sandbox
