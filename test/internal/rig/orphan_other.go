//go:build !linux

package rig

import "syscall"

// dieWithParent has nothing to work with here, so only the tests' clean-ups end processes.
func dieWithParent() *syscall.SysProcAttr { return nil }
