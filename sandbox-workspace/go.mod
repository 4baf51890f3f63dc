module github.com/sandseam/sandseam/sandbox-workspace

go 1.26.0

require github.com/sandseam/sandseam/sandbox v0.0.0-00010101000000-000000000000

replace github.com/sandseam/sandseam/sandbox => ../sandbox
