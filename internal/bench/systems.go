package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sync/errgroup"

	"pgmm/internal/admin"
	"pgmm/internal/localpg"
	"pgmm/internal/pg"
	"pgmm/internal/transport"
)

// ours is pgmm, in all directions and with all its guarantees.
// Like the peers it is steered over an open connection: mmctl would first derive its key, which is slow on purpose.
type ours struct{ client *admin.Client }

func (o *ours) connect(ctx context.Context, r *rig) error {
	for i, node := range r.nodes {
		node.Args, node.Env = r.args, []string{"MM_PEER_DSN=" + r.remote[i].Reveal()}
	}
	if err := r.cluster.Form(ctx); err != nil {
		return err
	}
	for _, counter := range r.counters {
		if err := r.nodes[0].Run(ctx, "table", "counter", counter[0], counter[1]).Err(); err != nil {
			return err
		}
	}
	return nil
}

func (o *ours) setPaused(ctx context.Context, r *rig, paused bool) (err error) {
	if o.client == nil {
		if o.client, err = adminClient(r.cluster.SecretFile()); err != nil {
			return err
		}
	}
	steer := admin.Resume
	if paused {
		steer = admin.Pause
	}
	var calls errgroup.Group
	for _, node := range r.nodes {
		calls.Go(func() error {
			_, err := steer.Call(ctx, o.client, node.Address, admin.PauseRequest{})
			return err
		})
	}
	return calls.Wait()
}

func adminClient(secretFile string) (*admin.Client, error) {
	text, err := os.ReadFile(secretFile) //nolint:gosec // the rig's own
	if err != nil {
		return nil, err
	}
	secrets, err := transport.ParseSecrets(string(text))
	if err != nil {
		return nil, err
	}
	keys, err := transport.NewKeys(secrets...)
	if err != nil {
		return nil, err
	}
	return admin.NewClient(func(ctx context.Context, address string) (net.Conn, error) {
		return keys.Dial(ctx, address, transport.Admin)
	}), nil
}

// subscription is built-in logical replication at its fastest: one way, binary,
// asynchronous commit and the default replica identity.
type subscription struct{}

func (subscription) connect(ctx context.Context, r *rig) error {
	streaming := "off" // before 16 it would only spool the transaction to a file
	if r.install.Major >= 16 {
		streaming = "parallel"
	}
	return errors.Join(
		r.exec(ctx, 0, "CREATE PUBLICATION bench FOR ALL TABLES"),
		r.exec(ctx, 1, fmt.Sprintf("CREATE SUBSCRIPTION bench CONNECTION %s PUBLICATION bench WITH (binary, synchronous_commit = off, streaming = %s, copy_data = %t)",
			pg.Literal(r.remote[0].Reveal()), streaming, r.copied)),
		r.await(ctx, 1, "SELECT NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate NOT IN ('s', 'r'))"))
}

func (subscription) setPaused(ctx context.Context, r *rig, paused bool) error {
	if !paused {
		return r.exec(ctx, 1, "ALTER SUBSCRIPTION bench ENABLE")
	}
	return errors.Join(r.exec(ctx, 1, "ALTER SUBSCRIPTION bench DISABLE"), r.await(ctx, 0, noSlotInUse))
}

const noSlotInUse = "SELECT NOT bool_or(active) FROM pg_replication_slots"

// extension is pglogical, one way.
type extension struct{}

func (extension) connect(ctx context.Context, r *rig) error {
	for i, node := range r.nodes {
		// Recent minor releases load only the plugins that this setting names.
		const allow = `DO $$ BEGIN IF current_setting('output_plugin_libraries', true) IS NOT NULL THEN
			ALTER ROLE CURRENT_USER SET output_plugin_libraries = pgoutput, pglogical_output; END IF; END $$`
		create := fmt.Sprintf("SELECT pglogical.create_node(%s, %s)", pg.Literal(node.Name), pg.Literal(node.DSN.Reveal()))
		if err := r.exec(ctx, i, allow, "CREATE EXTENSION pglogical", create); err != nil {
			return err
		}
	}
	const publish = `
		SELECT pglogical.replication_set_add_table(CASE WHEN relhasindex THEN 'default' ELSE 'default_insert_only' END, oid)
		FROM pg_class WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace`
	subscribe := fmt.Sprintf("SELECT pglogical.create_subscription('bench', %s, synchronize_data := %t)", pg.Literal(r.remote[0].Reveal()), r.copied)
	if err := errors.Join(r.exec(ctx, 0, publish), r.exec(ctx, 1, subscribe)); err != nil {
		return err
	}
	return r.await(ctx, 1, "SELECT status = 'replicating' FROM pglogical.show_subscription_status('bench')")
}

func (extension) setPaused(ctx context.Context, r *rig, paused bool) error {
	if !paused {
		return r.exec(ctx, 1, "SELECT pglogical.alter_subscription_enable('bench', true)")
	}
	return errors.Join(r.exec(ctx, 1, "SELECT pglogical.alter_subscription_disable('bench', true)"), r.await(ctx, 0, noSlotInUse))
}

func hasPglogical(ctx context.Context, install localpg.Install) (has bool, err error) {
	server, err := localpg.Start(ctx, localpg.Options{Install: install})
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, server.Close()) }()
	conn, err := pg.Connect(ctx, server.DSN("postgres"), "bench", nil)
	if err != nil {
		return false, err
	}
	defer pg.Close(conn)
	err = conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_available_extensions WHERE name = 'pglogical')").Scan(&has)
	return has, err
}

// none replicates nothing.
type none struct{}

func (none) connect(context.Context, *rig) error         { return nil }
func (none) setPaused(context.Context, *rig, bool) error { return nil }
