// Package k8s runs each sandbox in a Kubernetes Pod.
package k8s
