package grpcapi

import (
	"context"
	"io"
	"strconv"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/rpc"
	"github.com/varve/varve/internal/tlsconf"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const snapshotPiece = 256 << 10

func describeMember(m etcd.Member) *varvev1.MetaMember {
	return &varvev1.MetaMember{Id: strconv.FormatUint(m.ID, 16), Name: m.Name, PeerAddress: m.PeerAddr, ClientAddress: m.ClientAddr, Voting: m.Voting}
}

func (s *adminService) ListMetaMembers(ctx context.Context, _ *varvev1.ListMetaMembersRequest) (*varvev1.ListMetaMembersResponse, error) {
	members, err := s.env.Meta.Members(ctx)
	resp := &varvev1.ListMetaMembersResponse{}
	for _, m := range members {
		resp.Members = append(resp.Members, describeMember(m))
	}
	return resp, err
}

func (s *adminService) AddMetaMember(ctx context.Context, req *varvev1.AddMetaMemberRequest) (*varvev1.AddMetaMemberResponse, error) {
	if host, ok := rpc.HostOf(req.GetPeerAddress()); !ok || tlsconf.CheckHosts([]string{host}) != nil {
		return nil, fault.New(fault.Invalid, "%.80q is no peer address: write it as HOST:PORT, as in the member's --meta-peers", req.GetPeerAddress())
	}
	member, err := s.env.Meta.AddMember(ctx, req.GetPeerAddress())
	return &varvev1.AddMetaMemberResponse{Member: describeMember(member)}, err
}

func (s *adminService) RemoveMetaMember(ctx context.Context, req *varvev1.RemoveMetaMemberRequest) (*varvev1.RemoveMetaMemberResponse, error) {
	id, err := strconv.ParseUint(req.GetId(), 16, 64)
	if err != nil {
		return nil, fault.New(fault.Invalid, "%.80q is no member's id: see `varve meta member list`", req.GetId())
	}
	return &varvev1.RemoveMetaMemberResponse{}, s.env.Meta.RemoveMember(ctx, id)
}

func (s *adminService) SnapshotMeta(_ *varvev1.SnapshotMetaRequest, stream varvev1.AdminService_SnapshotMetaServer) error {
	backup, err := s.env.Meta.Backup(stream.Context())
	if err != nil {
		return err
	}
	defer backup.Close()
	for offset := int64(0); ; {
		piece, err := io.ReadAll(io.LimitReader(backup, snapshotPiece))
		if err != nil {
			return fault.New(fault.Unavailable, "etcd's snapshot broke off: %s", err.Error())
		}
		if len(piece) == 0 {
			return nil
		}
		if err := stream.Send(&varvev1.SnapshotMetaResponse{Offset: offset, Data: piece}); err != nil {
			return err
		}
		offset += int64(len(piece))
	}
}
