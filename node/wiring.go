package node

import (
	"context"

	"pgmm/consensus"
	"pgmm/internal/admin"
)

// routes lists every call that the node answers.
func (n *node) routes(s *admin.Server) {
	admin.Init.Handle(s, n.initCluster)
	admin.Join.Handle(s, n.join)
	introduceCall.Handle(s, asMember(n, (*member).introduce))
	admitCall.Handle(s, asMember(n, (*member).admit))
	admin.Leave.Handle(s, n.leave)
	farewellCall.Handle(s, n.answerFarewell)
	admin.Recover.Handle(s, n.recoverCluster)

	admin.TableList.Handle(s, withData(n, (*member).listTables))
	admin.TableExclude.Handle(s, n.tableCommand(consensus.ExcludeTable))
	admin.TableInclude.Handle(s, n.tableCommand(consensus.IncludeTable))
	admin.Resync.Handle(s, n.tableCommand(consensus.ResyncTable))

	admin.Doctor.Handle(s, n.checkup)
	admin.Status.Handle(s, n.status)
	reportCall.Handle(s, asMember(n, (*member).answerReport))
	factsCall.Handle(s, withData(n, (*member).answerFacts))

	admin.Wait.Handle(s, asMember(n, (*member).wait))
	barrierCall.Handle(s, asMember(n, (*member).answerBarrier))
	passCall.Handle(s, asMember(n, (*member).answerPass))
	recountCall.Handle(s, asMember(n, (*member).answerRecount))
	mendCall.Handle(s, withData(n, (*member).answerMend))

	admin.Conflicts.Handle(s, streamWithData(n, (*member).conflicts))
	admin.Restore.Handle(s, withData(n, (*member).restore))
	admin.Journal.Handle(s, streamWithData(n, (*member).browseJournal))
	admin.Skip.Handle(s, withData(n, (*member).skip))
	admin.ListSkipped.Handle(s, withData(n, (*member).listSkipped))
	admin.ShowSkipped.Handle(s, streamWithData(n, (*member).showSkipped))
	admin.RetrySkip.Handle(s, withData(n, (*member).retrySkipped))
	admin.DiscardSkip.Handle(s, withData(n, (*member).discardSkipped))

	admin.Verify.Handle(s, streamWithData(n, (*member).verify))
	admin.Repair.Handle(s, streamWithData(n, (*member).repair))
	verifiedCall.Handle(s, withData(n, (*member).answerVerified))

	admin.Pause.Handle(s, asMember(n, (*member).pause))
	admin.Resume.Handle(s, asMember(n, (*member).resume))

	n.ddlRoutes(s)
}

// A task runs until its context ends.
type task func(context.Context)

// memberTasks run for as long as the node is a member, also without its database.
func (m *member) memberTasks() []task {
	if m.cfg.Witness {
		return m.witnessTasks()
	}
	return []task{
		m.holdDatabase,
	}
}

// databaseTasks run while the member holds its database, with our schema in it.
// They start afresh whenever PostgreSQL has been away.
func (m *member) databaseTasks() []task {
	return []task{
		m.runLinks,
		m.runKeeper,
		m.serveDDL,
		m.keepTicking,
		m.watchClock,
		m.verifyOnSchedule,
		m.reconciler("publish the status in SQL", publishInterval, m.publishStatus),
		m.watchReaders,
		m.reconciler("record the nodes' names", 0, m.recordNames),
		m.reconciler("announce this node's address", 0, m.announceAddress),
		m.reconciler("record who shares new sequences", 0, m.recordSequenceNodes),
		m.renewSequences,
		m.reconciler("count the rows in doubt", recountInterval, m.recountDoubts),
		m.reconciler("turn pgmm's triggers on again", triggerInterval, m.restoreTriggers),
		m.reconciler("watch the commit timestamps", stampInterval, m.watchStamps),
		m.reconciler("mend rows with false commit timestamps", stampInterval, m.mendSettled),
		m.reconciler("go on joining or leaving", 0, m.followMembership),
		m.reconciler("hand on a removed node's last changes", 0, m.relay),
		m.reconciler("look for DDL that was lost with its author", gapInterval, m.passLostDDL),
		m.reconciler("go on with a table", 0, m.followTableTask),
		m.reconciler("drop unused slots and origins", sweepInterval, m.sweep),
	}
}

// reporters each add their part to what the node says about itself in status.
func (m *member) reporters() []func(context.Context, *report) error {
	return []func(context.Context, *report) error{
		m.reportDatabase,
		m.reportLinks,
		m.reportClock,
		m.reportStamps,
		m.reportDoubts,
		m.reportReaders,
		m.reportSequences,
		m.reportSettings,
		m.reportSubscriptions,
		m.reportSync,
	}
}

// asMember makes a handler for a call that only a member can answer.
func asMember[Request, Response any](n *node, answer func(*member, context.Context, Request) (Response, error)) func(context.Context, Request) (Response, error) {
	return func(ctx context.Context, request Request) (Response, error) {
		m, err := n.member()
		if err != nil {
			var none Response
			return none, err
		}
		return answer(m, ctx, request)
	}
}
