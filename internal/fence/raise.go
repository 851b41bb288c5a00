package fence

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"pgmm/internal/admin"
	"pgmm/internal/ident"
	"pgmm/internal/problem"
)

const (
	// drainMoment is how long one call waits for a node's links.
	drainMoment = 250 * time.Millisecond
	// answerPatience is how long a node or a link may be away.
	answerPatience = 3 * time.Second
	// unplugAfter is how long a link may stand still behind plugs. A worker
	// cannot pass one to apply a TRUNCATE, or if it got no pass.
	unplugAfter = 2 * time.Second
	// drainPatience is how long a link that runs may take to catch up. It is no
	// less for a fence that is not needed yet, which cannot be had later.
	drainPatience = time.Minute
	// A catch-up that took closeEnough or longer has left another backlog, and is repeated.
	closeEnough = 250 * time.Millisecond
	catchUps    = 2
)

// Node is a data node as the node with the turn calls it.
type Node struct {
	ID      ident.NodeID
	Name    string
	Address string
}

// Cluster is the nodes of a fence.
type Cluster struct {
	Client *admin.Client
	Self   ident.NodeID
	Nodes  []Node
}

// Raise returns once every node holds the order's tables, and has applied all
// that was written to them anywhere. After an error some nodes may still hold them.
func (c Cluster) Raise(ctx context.Context, order admin.FenceOrder) error {
	leads, err := c.catchUp(ctx, order)
	if err != nil {
		return err
	}
	order.Leads, order.Sent, order.Prepare = leads, time.Now(), true
	if err := c.each(ctx, func(ctx context.Context, node Node) error { return c.hold(ctx, node, order) }); err != nil {
		return err
	}
	order.Prepare = false
	barrier := func(ctx context.Context, node Node) (admin.DrainReply, error) {
		return c.pass(ctx, node, admin.DrainRequest{Barrier: true}, order.Needed, true)
	}
	writes, err := c.round(ctx, func(ctx context.Context, node Node) (admin.DrainReply, error) {
		if err := c.hold(ctx, node, order); err != nil {
			return admin.DrainReply{}, err
		}
		return barrier(ctx, node)
	})
	// A barrier also has its readers sweep, which counts only once they hold too.
	if err == nil && slices.Contains(slices.Collect(maps.Values(writes.marks)), 0) {
		writes, err = c.round(ctx, barrier)
	}
	if err != nil {
		return err
	}
	// The second barriers follow what the first ones' conflicts gave rise to, if anything.
	consequences, err := c.round(ctx, func(ctx context.Context, node Node) (admin.DrainReply, error) {
		return c.pass(ctx, node, admin.DrainRequest{Pass: writes.barriers, Barrier: true, Unless: writes.marks[node.ID]}, order.Needed, true)
	})
	if err != nil || len(consequences.barriers) == 0 {
		return err
	}
	return c.passAll(ctx, consequences, order.Needed, true)
}

// Drain returns once every node has applied all that was committed before the call. It holds no writer.
func (c Cluster) Drain(ctx context.Context) error {
	_, err := c.catchUp(ctx, admin.FenceOrder{Needed: true})
	return err
}

// catchUp returns the tables' leads. It is why writers are not held while a node is away or a backlog is applied.
func (c Cluster) catchUp(ctx context.Context, order admin.FenceOrder) ([]ident.Table, error) {
	for attempt := 1; ; attempt++ {
		latest, err := c.round(ctx, func(ctx context.Context, node Node) (admin.DrainReply, error) {
			return c.pass(ctx, node, admin.DrainRequest{Barrier: true, LeadsOf: order.Tables}, order.Needed, false)
		})
		if err != nil {
			return nil, err
		}
		began := time.Now()
		if err := c.passAll(ctx, latest, order.Needed, false); err != nil || time.Since(began) < closeEnough || attempt == catchUps {
			return latest.leads, err
		}
	}
}

func (c Cluster) hold(ctx context.Context, node Node, order admin.FenceOrder) error {
	if node.ID != c.Self {
		order.AuthorXid, order.AuthorPID = 0, 0
	}
	ctx, cancel := context.WithTimeout(ctx, holdPatience+answerPatience)
	defer cancel()
	_, err := admin.FenceHold.Call(ctx, c.Client, node.Address, order)
	return blame(node, err)
}

// Lift tells the nodes that a turn has no more use for its fence. One that does
// not hear of it learns it from raft.
func (c Cluster) Lift(ctx context.Context, turn uint64) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	order := admin.FenceOrder{Turn: turn, Sent: time.Now()}
	_ = c.each(ctx, func(ctx context.Context, node Node) error {
		_, _ = admin.FenceLift.Call(ctx, c.Client, node.Address, order)
		return nil
	})
}

// outcome is the nodes' replies in one round.
type outcome struct {
	barriers map[ident.NodeID]ident.LSN
	marks    map[ident.NodeID]admin.ConsequenceMark
	leads    []ident.Table
}

// passAll returns once every node has passed a round's barriers.
func (c Cluster) passAll(ctx context.Context, of outcome, needed, plugged bool) error {
	return c.each(ctx, func(ctx context.Context, node Node) error {
		_, err := c.pass(ctx, node, admin.DrainRequest{Pass: of.barriers}, needed, plugged)
		return err
	})
}

// round asks all nodes at once.
func (c Cluster) round(ctx context.Context, ask func(context.Context, Node) (admin.DrainReply, error)) (outcome, error) {
	var mu sync.Mutex
	all := outcome{barriers: map[ident.NodeID]ident.LSN{}, marks: map[ident.NodeID]admin.ConsequenceMark{}}
	err := c.each(ctx, func(ctx context.Context, node Node) error {
		reply, err := ask(ctx, node)
		mu.Lock()
		defer mu.Unlock()
		if reply.Barrier != 0 {
			all.barriers[node.ID], all.marks[node.ID] = reply.Barrier, reply.Mark
		}
		for _, lead := range reply.Leads {
			if !slices.Contains(all.leads, lead) {
				all.leads = append(all.leads, lead)
			}
		}
		return err
	})
	return all, err
}

func (c Cluster) pass(ctx context.Context, node Node, request admin.DrainRequest, needed, plugged bool) (admin.DrainReply, error) {
	began, moved := time.Now(), time.Now()
	var before []admin.LinkBehind
	for {
		call, cancel := context.WithTimeout(ctx, answerPatience)
		reply, err := admin.FenceDrain.Call(call, c.Client, node.Address, request)
		cancel()
		if err != nil || len(reply.Behind) == 0 {
			return reply, blame(node, err)
		}
		if !slices.EqualFunc(before, reply.Behind, func(a, b admin.LinkBehind) bool { return a.Position == b.Position }) {
			before, moved = reply.Behind, time.Now()
		}
		for _, link := range reply.Behind {
			away := link.State == admin.LinkPaused ||
				link.State != admin.LinkStreaming && (time.Since(moved) > answerPatience || !needed && link.State == admin.LinkStalled)
			if away || time.Since(began) > drainPatience {
				return reply, c.behind(node, link)
			}
		}
		request.Unplug = plugged && time.Since(moved) > unplugAfter
	}
}

func (c Cluster) each(ctx context.Context, do func(context.Context, Node) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, node := range c.Nodes {
		group.Go(func() error { return do(ctx, node) })
	}
	return group.Wait()
}

const needsAll = "a fence needs every node, so that no write to the table is left behind"

func blame(node Node, err error) error {
	var silent *admin.NoAnswerError
	switch {
	case err == nil:
		return nil
	case errors.As(err, &silent):
		return &problem.Problem{
			What: fmt.Sprintf("node %q does not answer", node.Name),
			Why:  needsAll,
			Fix:  fmt.Sprintf("start it again, or remove it with `mmctl leave %s --force`", node.Name),
		}
	}
	p := *problem.From(err)
	p.What = fmt.Sprintf("on node %q, %s", node.Name, p.What)
	return &p
}

func (c Cluster) behind(node Node, link admin.LinkBehind) error {
	from := fmt.Sprint(link.From)
	if i := slices.IndexFunc(c.Nodes, func(n Node) bool { return n.ID == link.From }); i >= 0 {
		from = c.Nodes[i].Name
	}
	state, fix := string(link.State), "see `mmctl status`, and try again when it has caught up"
	if link.State == admin.LinkStreaming {
		state = "too far behind"
	}
	if link.State == admin.LinkPaused {
		fix = fmt.Sprintf("mmctl --node %s resume --from %s", node.Address, from)
	}
	return &problem.Problem{What: fmt.Sprintf("the link from node %q to node %q is %s", from, node.Name, state), Why: needsAll, Fix: fix}
}
