module github.com/sandseam/sandseam/sandbox

go 1.26.0
