// Package workspace turns a definition of what a project needs into a ready sandbox.
package workspace
