// Package transport carries raft and the admin API over one port with mutual TLS.
//
// Everyone who knows the cluster secret derives the same key pair from it, and
// each end of a connection demands that the other prove it holds that key.
// Nothing is issued, stored or dated, so a wrong clock locks nobody out. ALPN
// says which protocol a connection speaks.
package transport

import (
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/big"
	"sync/atomic"
)

// A server shows its public key to anyone, so guessing the secret must be slow.
const (
	keySalt   = "pgmm transport key v1"
	keyRounds = 100_000
)

// ErrWrongSecret means that the two ends have different cluster secrets.
var ErrWrongSecret = errors.New("the cluster secret does not match")

// Keys proves knowledge of the cluster secret and checks it in others.
type Keys struct{ ring atomic.Pointer[keyRing] }

type keyRing struct {
	own      tls.Certificate
	accepted []ed25519.PublicKey
	// passwords open the console, one for each secret.
	passwords []string
}

// NewKeys derives keys. The first secret is the one shown to others; all are accepted.
func NewKeys(secrets ...Secret) (*Keys, error) {
	keys := &Keys{}
	if err := keys.Replace(secrets...); err != nil {
		return nil, err
	}
	return keys, nil
}

// Replace changes the secrets. A connection made with a dropped one ends at its next use.
func (k *Keys) Replace(secrets ...Secret) error {
	if err := checkSecrets(secrets); err != nil {
		return err
	}
	ring := &keyRing{}
	for i, secret := range secrets {
		seed, err := pbkdf2.Key(sha256.New, secret.Reveal(), []byte(keySalt), keyRounds, ed25519.SeedSize)
		if err != nil {
			return fmt.Errorf("derive a key from the secret: %w", err)
		}
		private := ed25519.NewKeyFromSeed(seed)
		ring.accepted = append(ring.accepted, ed25519.PublicKey(private[ed25519.SeedSize:]))
		ring.passwords = append(ring.passwords, consolePassword(seed))
		if i == 0 {
			if ring.own, err = certificate(private); err != nil {
				return err
			}
		}
	}
	k.ring.Store(ring)
	return nil
}

func certificate(key ed25519.PrivateKey) (tls.Certificate, error) {
	template := &x509.Certificate{SerialNumber: big.NewInt(1), KeyUsage: x509.KeyUsageDigitalSignature}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("make a certificate: %w", err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, nil
}

// config serves both ends of one connection.
func (r *keyRing) config(protocols ...Protocol) *tls.Config {
	cfg := &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{r.own},
		ClientAuth:             tls.RequireAnyClientCert,
		InsecureSkipVerify:     true, // there is no chain to check: VerifyConnection pins the key
		VerifyConnection:       r.verify,
		SessionTicketsDisabled: true,
	}
	for _, p := range protocols {
		cfg.NextProtos = append(cfg.NextProtos, string(p))
	}
	return cfg
}

func (r *keyRing) verify(state tls.ConnectionState) error {
	if len(state.PeerCertificates) == 0 {
		return ErrWrongSecret
	}
	for _, key := range r.accepted {
		if key.Equal(state.PeerCertificates[0].PublicKey) {
			return nil
		}
	}
	return ErrWrongSecret
}
