package wire

// Package syscall predates this number, which Linux has had since 4.3.
const sysRecvmsg = 372
