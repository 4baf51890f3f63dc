module github.com/sandseam/sandseam/sandbox-lxd

go 1.27.0

require (
	github.com/coder/websocket v1.8.17
	github.com/sandseam/sandseam/sandbox v0.0.0-00010101000000-000000000000
	github.com/stretchr/testify v1.12.1
)

require go.yaml.in/yaml/v3 v3.0.6 // indirect

replace github.com/sandseam/sandseam/sandbox => ../sandbox
