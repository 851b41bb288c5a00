// Package fence holds applications' writes to some tables on every node, and
// applies what is in flight, so that all nodes have the same rows in them.
//
// A fence belongs to a DDL turn. Raise, on the node with the turn, has each
// node hold and then drain. Holder is one node's part:
//
//	prepared  The anchors are in place, and nobody waits yet.
//	plugged   New statements wait. A writer cannot wait in a trigger, where it
//	          already holds its table lock, so it waits in the lock's queue: a
//	          connection, the anchor, holds a weak lock, and another, the plug,
//	          asks for a strong one and is left waiting at the head.
//	held      The writers have ended, and the backstop is committed: mm.guard()
//	          raises 40001 for whoever gets past a plug.
//	lifted    By the transaction that replays the turn's DDL, as it commits; on the
//	          author's node by the author's end; else once raft has the turn over.
//
// Workers must pass the plugs. Each holds an advisory lock, the pass, and every
// anchor waits for it. A worker behind a plug thus closes a cycle (worker, plug,
// anchor, worker), which PostgreSQL's deadlock check undoes by moving the worker
// to the head of the queue. The same check lets through a writer that holds
// something which a holder of the pass waits for; that is how writers that are
// caught halfway are made to finish before the backstop goes in.
//
// Only the backstop is durable, and only it is needed for safety. Plugs are a
// courtesy: they go when mmnode or the server dies, or after plugLife, and
// writers then get 40001 until the fence is lifted.
package fence
