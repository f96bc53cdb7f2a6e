package main

import (
	"slices"
	"strconv"

	pb "example.com/tenon-provider/gen/tenon/provider/v1"
)

const (
	typeLabel         = "node.kubernetes.io/instance-type"
	archLabel         = "kubernetes.io/arch"
	osLabel           = "kubernetes.io/os"
	zoneLabel         = "topology.kubernetes.io/zone"
	capacityTypeLabel = "karpenter.sh/capacity-type"
	// Change it with anything below. A catalogue that is read from a cloud would use a hash.
	catalogRevision = "1"
)

type size struct {
	name  string
	cpus  int64
	price float64
}

var (
	// The cheapest first.
	sizes = []size{{"small", 2, 0.05}, {"medium", 4, 0.09}, {"large", 8, 0.17}}
	zones = []string{"north", "south"}
)

func (s size) capacity() map[string]int64 {
	return map[string]int64{"cpu": s.cpus * 1000, "memory": s.cpus * 4 << 30, "pods": 110}
}

func (s size) allocatable() map[string]int64 {
	left := s.capacity()
	left["cpu"] -= 100
	left["memory"] -= 256 << 20
	return left
}

func (s size) fits(requests map[string]int64) bool {
	for resource, amount := range requests {
		if amount > s.allocatable()[resource] {
			return false
		}
	}
	return true
}

func labelsOf(sizeName, zone string) map[string]string {
	return map[string]string{
		typeLabel: sizeName, archLabel: "amd64", osLabel: "linux", zoneLabel: zone, capacityTypeLabel: "on-demand",
	}
}

func (s size) instanceType() *pb.InstanceType {
	kind := &pb.InstanceType{
		Name:        s.name,
		Labels:      map[string]*pb.LabelValues{archLabel: {Values: []string{"amd64"}}, osLabel: {Values: []string{"linux"}}},
		Capacity:    s.capacity(),
		Allocatable: s.allocatable(),
	}
	for _, zone := range zones {
		labels := map[string]string{zoneLabel: zone, capacityTypeLabel: "on-demand"}
		kind.Offerings = append(kind.Offerings, &pb.Offering{Labels: labels, Price: s.price, Available: true})
	}
	return kind
}

// cheapest finds the offering to launch for a claim.
func cheapest(claim *pb.Claim, closed []*pb.OfferingSelector) (s size, zone string, found bool) {
	for _, s := range sizes {
		for _, zone := range zones {
			labels := labelsOf(s.name, zone)
			// The core has seen to the requirements on keys that are not ours.
			rulesOut := func(r *pb.Requirement) bool { return labels[r.GetKey()] != "" && !meets(labels, r) }
			closes := func(selector *pb.OfferingSelector) bool {
				return !slices.ContainsFunc(selector.GetRequirements(), func(r *pb.Requirement) bool { return !meets(labels, r) })
			}
			if s.fits(claim.GetRequests()) && !slices.ContainsFunc(claim.GetRequirements(), rulesOut) && !slices.ContainsFunc(closed, closes) {
				return s, zone, true
			}
		}
	}
	return size{}, "", false
}

func meets(labels map[string]string, r *pb.Requirement) bool {
	value, exists := labels[r.GetKey()]
	switch listed := exists && slices.Contains(r.GetValues(), value); r.GetOperator() {
	case pb.Operator_OPERATOR_IN:
		return listed
	case pb.Operator_OPERATOR_NOT_IN:
		return !listed
	case pb.Operator_OPERATOR_EXISTS:
		return exists
	case pb.Operator_OPERATOR_DOES_NOT_EXIST:
		return !exists
	}
	number, err := strconv.ParseInt(value, 10, 64)
	if err != nil || len(r.GetValues()) != 1 {
		return false
	}
	bound, err := strconv.ParseInt(r.GetValues()[0], 10, 64)
	return err == nil && map[pb.Operator]bool{
		pb.Operator_OPERATOR_GT: number > bound, pb.Operator_OPERATOR_GTE: number >= bound,
		pb.Operator_OPERATOR_LT: number < bound, pb.Operator_OPERATOR_LTE: number <= bound,
	}[r.GetOperator()]
}
