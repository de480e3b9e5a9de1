package nap

// Change wakes all who wait for something to change. It is guarded by the lock of that thing, and its zero value is ready for use.
type Change struct {
	next chan struct{} // nil if nobody waits
}

// Next returns a channel that the next Announce closes.
func (c *Change) Next() <-chan struct{} {
	if c.next == nil {
		c.next = make(chan struct{})
	}
	return c.next
}

// Announce wakes those who wait.
func (c *Change) Announce() {
	if c.next != nil {
		close(c.next)
		c.next = nil
	}
}
