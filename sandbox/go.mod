module github.com/sandseam/sandseam/sandbox

go 1.26.0

require (
	github.com/stretchr/testify v1.12.1 // indirect
	pgregory.net/rapid v1.3.0 // indirect
)
