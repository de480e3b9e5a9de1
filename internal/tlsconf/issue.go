package tlsconf

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"regexp"
	"sync"
	"time"

	"github.com/varve/varve/internal/names"
)

const (
	certificateBlock = "CERTIFICATE"
	// backdate lets a machine whose clock is behind accept a new certificate.
	backdate = time.Hour
)

var (
	hostName = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(\*\.)?[A-Za-z0-9_][A-Za-z0-9_-]{0,62}(\.[A-Za-z0-9_][A-Za-z0-9_-]{0,62})*$`)
	})
	mistypedIP = regexp.MustCompile(`^[0-9]+(\.[0-9]+)+$`)
)

// Pair is a certificate and its key.
type Pair struct {
	Leaf            *x509.Certificate
	CertPEM, KeyPEM []byte
}

// CA issues certificates. None of them outlasts it.
type CA struct {
	Pair
	key crypto.PrivateKey
}

// NewCA makes a CA, with a name of its own so that a bundle can hold several.
func NewCA(expires time.Time) (*CA, error) {
	pair, err := sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "Varve CA " + rand.Text()[:8]}, NotAfter: expires,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign, IsCA: true, MaxPathLenZero: true,
	}, nil)
	if err != nil {
		return nil, err
	}
	return ParseCA(pair.CertPEM, pair.KeyPEM)
}

// ParseCA is the inverse of writing a CA's Pair to files.
func ParseCA(certPEM, keyPEM []byte) (*CA, error) {
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	switch {
	case err != nil:
		return nil, err
	case !pair.Leaf.IsCA:
		return nil, errors.New("the certificate is not a CA's")
	}
	return &CA{Pair{pair.Leaf, certPEM, keyPEM}, pair.PrivateKey}, nil
}

// Node issues a certificate for a node that is reached by the given names and addresses.
func (ca *CA) Node(hosts []string, expires time.Time) (Pair, error) {
	if err := CheckHosts(hosts); err != nil {
		return Pair{}, err
	}
	cert := &x509.Certificate{
		Subject: pkix.Name{CommonName: NodeName}, NotAfter: expires,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			cert.IPAddresses = append(cert.IPAddresses, ip)
		} else {
			cert.DNSNames = append(cert.DNSNames, host)
		}
	}
	return sign(cert, ca)
}

// CheckHosts fails for what a node's certificate cannot name.
func CheckHosts(hosts []string) error {
	if len(hosts) == 0 {
		return errors.New("a node needs a host: give its name or IP address")
	}
	for _, host := range hosts {
		switch ip := net.ParseIP(host); {
		case ip.IsUnspecified():
			return fmt.Errorf("%s is no address by which a node is reached: give the hosts that others dial", host)
		case ip == nil && (len(host) > 253 || !hostName().MatchString(host) || mistypedIP.MatchString(host)):
			return fmt.Errorf("%.255q is neither a host name nor an IP address: give one such as node1.example.com or 10.0.0.1, without a port", host)
		}
	}
	return nil
}

// CheckRole fails for what a client's certificate cannot name.
func CheckRole(role string) error {
	if role == NodeName {
		return fmt.Errorf("the name %s marks a node's certificate, which opens etcd: choose another role, or give --node HOST", NodeName)
	}
	return names.CheckRole(role)
}

// Client issues a certificate for a client with the given role.
func (ca *CA) Client(role string, expires time.Time) (Pair, error) {
	if err := CheckRole(role); err != nil {
		return Pair{}, err
	}
	return sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: role}, NotAfter: expires,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, ca)
}

// sign makes a key for cert, and has ca sign it, or if that is nil the key itself.
func sign(cert *x509.Certificate, ca *CA) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, err
	}
	cert.NotBefore, cert.BasicConstraintsValid = time.Now().Add(-backdate), true
	issuer, issuerKey := cert, crypto.PrivateKey(key)
	if ca != nil {
		if issuer, issuerKey = ca.Leaf, ca.key; issuer.NotAfter.Before(cert.NotAfter) {
			cert.NotAfter = issuer.NotAfter
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, cert, issuer, key.Public(), issuerKey)
	if err != nil {
		return Pair{}, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return Pair{}, err
	}
	leaf, err := x509.ParseCertificate(der)
	return Pair{leaf, pem.EncodeToMemory(&pem.Block{Type: certificateBlock, Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})}, err
}
