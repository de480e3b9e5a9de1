package rig

import "syscall"

// dieWithParent covers a test binary that times out, and so runs no clean-ups.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
