package main

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "example.com/tenon-provider/gen/tenon/provider/v1"
)

const idPrefix = "example://"

// provider has the seven required calls, and CheckDrift.
type provider struct {
	pb.UnimplementedProviderServiceServer
	cloud cloud
}

func (p *provider) Handshake(context.Context, *pb.HandshakeRequest) (*pb.HandshakeResponse, error) {
	kind := &pb.NodeClassKind{Group: "example.com", Version: "v1", Kind: "ExampleNodeClass", Plural: "examplenodeclasses"}
	return &pb.HandshakeResponse{
		Name:           "example",
		NodeClassKinds: []*pb.NodeClassKind{kind},
		Capabilities:   []pb.Capability{pb.Capability_CAPABILITY_DRIFT},
	}, nil
}

func (p *provider) ResolveNodeClass(_ context.Context, request *pb.ResolveNodeClassRequest) (*pb.ResolveNodeClassResponse, error) {
	ready := &pb.NodeClassCondition{Type: "Ready", Status: proto.Bool(true)}
	if _, err := imageOf(request.GetNodeClass()); err != nil {
		ready = &pb.NodeClassCondition{Type: "Ready", Status: proto.Bool(false), Reason: "Invalid", Message: err.Error()}
	}
	return &pb.ResolveNodeClassResponse{Conditions: []*pb.NodeClassCondition{ready}}, nil
}

func (p *provider) GetCatalog(context.Context, *pb.GetCatalogRequest) (*pb.GetCatalogResponse, error) {
	reply := &pb.GetCatalogResponse{Revision: catalogRevision}
	for _, s := range sizes {
		reply.InstanceTypes = append(reply.InstanceTypes, s.instanceType())
	}
	return reply, nil
}

func (p *provider) CreateInstance(_ context.Context, request *pb.CreateInstanceRequest) (*pb.CreateInstanceResponse, error) {
	if request.GetClaim().GetUid() == "" {
		return nil, status.Error(codes.InvalidArgument, "claim.uid: is required")
	}
	// Look first: a typed failure promises that the claim has no machine.
	name := nameFor(request.GetClaim().GetUid())
	m, err := p.cloud.find(name)
	if m == nil && err == nil {
		if err = p.launch(name, request); err == nil {
			// A concurrent call may have won.
			m, err = p.cloud.find(name)
		}
	}
	if m == nil || err != nil {
		return nil, cmp.Or(err, status.Error(codes.Aborted, "the machine was deleted at once"))
	}
	return &pb.CreateInstanceResponse{Instance: instanceOf(m)}, nil
}

func (p *provider) launch(name string, request *pb.CreateInstanceRequest) error {
	image, err := imageOf(request.GetNodeClass())
	if err != nil {
		return failure(codes.FailedPrecondition, pb.FailureClass_FAILURE_CLASS_NODE_CLASS_NOT_READY, "Invalid", err.Error())
	}
	claim := request.GetClaim()
	s, zone, found := cheapest(claim, request.GetClosedOfferings())
	if !found {
		return failure(codes.ResourceExhausted, pb.FailureClass_FAILURE_CLASS_CAPACITY, "SoldOut", "no open offering meets the claim")
	}
	labels := labelsOf(s.name, zone)
	maps.Copy(labels, claim.GetLabels())
	maps.DeleteFunc(labels, func(key, _ string) bool { return !kubeletMaySet(key) })
	labels["karpenter.sh/do-not-sync-taints"] = "true"
	taints := []taint{{Key: "karpenter.sh/unregistered", Effect: "NoExecute"}}
	effects := map[pb.Effect]string{
		pb.Effect_EFFECT_NO_SCHEDULE: "NoSchedule", pb.Effect_EFFECT_PREFER_NO_SCHEDULE: "PreferNoSchedule", pb.Effect_EFFECT_NO_EXECUTE: "NoExecute",
	}
	for _, t := range slices.Concat(claim.GetTaints(), claim.GetStartupTaints()) {
		taints = append(taints, taint{t.GetKey(), t.GetValue(), effects[t.GetEffect()]})
	}
	return p.cloud.launch(&machine{
		Name: name, ClaimUID: claim.GetUid(), Created: time.Now(), Type: s.name, Zone: zone, Image: image,
		Kubelet: kubelet{idPrefix + name, labels, taints, s.capacity(), s.allocatable()},
	})
}

func (p *provider) GetInstance(_ context.Context, request *pb.GetInstanceRequest) (*pb.GetInstanceResponse, error) {
	name, err := nameOf(request.GetInstance())
	if err != nil {
		return nil, err
	}
	m, err := p.cloud.find(name)
	if m == nil || err != nil {
		return &pb.GetInstanceResponse{Gone: true}, err
	}
	return &pb.GetInstanceResponse{Instance: instanceOf(m)}, nil
}

func (p *provider) DeleteInstance(_ context.Context, request *pb.DeleteInstanceRequest) (*pb.DeleteInstanceResponse, error) {
	name, err := nameOf(request.GetInstance())
	if err != nil {
		return nil, err
	}
	return &pb.DeleteInstanceResponse{Gone: true}, p.cloud.terminate(name)
}

func (p *provider) ListInstances(_ *pb.ListInstancesRequest, stream grpc.ServerStreamingServer[pb.ListInstancesResponse]) error {
	machines, err := p.cloud.list()
	if err != nil {
		return err
	}
	for page := range slices.Chunk(machines, 1000) {
		part := &pb.ListInstancesResponse{}
		for _, m := range page {
			part.Instances = append(part.Instances, instanceOf(m))
		}
		if err := stream.Send(part); err != nil {
			return err
		}
	}
	return stream.Send(&pb.ListInstancesResponse{Complete: true})
}

func (p *provider) CheckDrift(_ context.Context, request *pb.CheckDriftRequest) (*pb.CheckDriftResponse, error) {
	image, err := imageOf(request.GetNodeClass())
	reply := &pb.CheckDriftResponse{Reasons: map[string]string{}}
	for _, instance := range request.GetInstances() {
		if instance.GetImageId() != image {
			reply.Reasons[instance.GetProviderId()] = "ImageDrift"
		}
	}
	return reply, err
}

// kubeletMaySet is false for Kubernetes' protected labels: a kubelet that is given one does not start. The core adds them.
func kubeletMaySet(key string) bool {
	domain, _, _ := strings.Cut("."+key, "/")
	isProtected := strings.HasSuffix(domain, ".kubernetes.io") || strings.HasSuffix(domain, ".k8s.io")
	return !isProtected || slices.Contains([]string{typeLabel, archLabel, osLabel, zoneLabel}, key)
}

func imageOf(class *pb.NodeClass) (string, error) {
	var object struct{ Spec struct{ Image string } }
	err := json.Unmarshal([]byte(class.GetJson()), &object)
	return cmp.Or(object.Spec.Image, "default"), err
}

func nameOf(reference *pb.InstanceRef) (string, error) {
	if name, ours := strings.CutPrefix(reference.GetProviderId(), idPrefix); ours {
		return name, nil
	}
	// Saying "gone" of another cloud's machine would get its Node deleted.
	if reference.GetProviderId() != "" || reference.GetClaimUid() == "" {
		return "", status.Error(codes.InvalidArgument, "instance: needs one of this cloud's provider IDs, or a claim's UID")
	}
	return nameFor(reference.GetClaimUid()), nil
}

func instanceOf(m *machine) *pb.Instance {
	instance := &pb.Instance{
		ProviderId:  m.Kubelet.ProviderID,
		ClaimUid:    m.ClaimUID,
		State:       pb.InstanceState_INSTANCE_STATE_PRESENT,
		Created:     timestamppb.New(m.Created),
		Labels:      labelsOf(m.Type, m.Zone),
		Capacity:    m.Kubelet.Capacity,
		Allocatable: m.Kubelet.Allocatable,
		ImageId:     m.Image,
	}
	if at := slices.IndexFunc(sizes, func(s size) bool { return s.name == m.Type }); at >= 0 {
		instance.Price = sizes[at].price
	}
	return instance
}

// failure is an error that the core can plan around.
func failure(code codes.Code, class pb.FailureClass, reason, message string) error {
	typed, err := status.New(code, message).WithDetails(&pb.Failure{Class: class, Reason: reason, Message: message})
	return cmp.Or(err, typed.Err())
}
