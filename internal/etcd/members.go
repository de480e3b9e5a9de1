package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// ErrRefused is wrapped by errors that say etcd will not make a change to its members.
var ErrRefused = errors.New("etcd refuses")

// lonePeerAddr is what etcd has on record for a member that was given no peer address.
const lonePeerAddr = "localhost:2380"

// Member is a member of etcd.
type Member struct {
	ID uint64
	// Name and ClientAddr are empty until it has started for the first time.
	Name, PeerAddr, ClientAddr string
	Voting                     bool
	scheme                     string
}

func memberOf(m *etcdserverpb.Member) Member {
	scheme, peer, _ := strings.Cut(cmp.Or(m.GetPeerURLs()...), "://")
	_, client, _ := strings.Cut(cmp.Or(m.GetClientURLs()...), "://")
	return Member{ID: m.GetID(), Name: m.GetName(), PeerAddr: peer, ClientAddr: client, Voting: !m.GetIsLearner(), scheme: scheme}
}

// Members returns etcd's members by name.
func (s *Store) Members(ctx context.Context) ([]Member, error) {
	attempt, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	resp, err := s.etcd.MemberList(attempt)
	if err != nil {
		return nil, s.unavailable(ctx, err)
	}
	var members []Member
	for _, m := range resp.Members {
		members = append(members, memberOf(m))
	}
	slices.SortFunc(members, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	return members, nil
}

// AddMember adds one without a vote, so that a wrong address cannot cost the quorum. It may be called again until that has started.
func (s *Store) AddMember(ctx context.Context, peerAddr string) (Member, error) {
	members, err := s.Members(ctx)
	if err != nil {
		return Member{}, err
	}
	if len(members) == 1 && members[0].PeerAddr == lonePeerAddr {
		return Member{}, fmt.Errorf("%w: its one member was founded without --meta-peers, so no other can reach it; "+
			"make the members that you want with `varve meta snapshot` and `varve meta restore`", ErrRefused)
	}
	if i := slices.IndexFunc(members, func(m Member) bool { return m.PeerAddr == peerAddr && m.Name == "" }); i >= 0 {
		return members[i], nil
	}
	attempt, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	resp, err := s.etcd.MemberAddAsLearner(attempt, []string{members[0].scheme + "://" + peerAddr})
	if err != nil {
		return Member{}, s.explainMembers(ctx, err)
	}
	return memberOf(resp.Member), nil
}

// RemoveMember removes one, which stops if it runs. One that is gone already is no error.
func (s *Store) RemoveMember(ctx context.Context, id uint64) error {
	attempt, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if _, err := s.etcd.MemberRemove(attempt, id); err != nil && !errors.Is(err, rpctypes.ErrMemberNotFound) {
		return s.explainMembers(ctx, err)
	}
	return nil
}

func (s *Store) explainMembers(ctx context.Context, err error) error {
	switch {
	case errors.Is(err, rpctypes.ErrPeerURLExist):
		return fmt.Errorf("%w a second member at that address: remove the one that is there first", ErrRefused)
	case errors.Is(err, rpctypes.ErrTooManyLearners):
		return fmt.Errorf("%w another member while one has yet to join: start or remove that one first", ErrRefused)
	case errors.Is(err, rpctypes.ErrMemberNotEnoughStarted):
		return fmt.Errorf("%w a change that would leave it without a quorum: add and start another member first", ErrRefused)
	case errors.Is(err, rpctypes.ErrUnhealthy):
		return fmt.Errorf("%w for this change, since a member is down or has only just started: start it, or remove that one first", ErrUnavailable)
	}
	return s.unavailable(ctx, err)
}

// Backup streams all of etcd in the format of its snapshots, from a member that has a leader. The caller closes the result.
func (s *Store) Backup(ctx context.Context) (io.ReadCloser, error) {
	if _, err := s.Now(ctx); err != nil { // which, unlike the stream, does not wait for ever
		return nil, err
	}
	resp, err := s.etcd.SnapshotWithVersion(clientv3.WithRequireLeader(ctx))
	if err != nil {
		return nil, s.unavailable(ctx, err)
	}
	return resp.Snapshot, nil
}
